# The first stage of the bundled `surface` model.
out: runs/surface
model:
  classes: [crack]
  licence: non-commercial research and education only (DeepCrack)
  confidence: 0.3
  boxes: mask
train:
  - {images: data/deepcrack/train, boxes: data/deepcrack/train.json, masks: data/deepcrack/train-masks}
val: {images: data/deepcrack/val, boxes: data/deepcrack/val.json}
frozen_batch_norm: 0
steps: 2800
augmentation:
  sizes: [[384, 384], [320, 320], [384, 384], [512, 384]]
  scale: [0.7, 1.3]
  weather: {clear: 2, rain: 3, snow: 3.5, fog: 1.2, low_light: 0.2, motion_blur: 0.2}
loss: {mask: 4}

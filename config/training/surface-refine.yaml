# The second stage of the bundled `surface` model, after surface.yaml.
out: runs/surface-refine
start_from: runs/surface/last.safetensors
model:
  classes: [crack]
  licence: non-commercial research and education only (DeepCrack)
  confidence: 0.3
  boxes: mask
train:
  - {images: data/deepcrack/train, boxes: data/deepcrack/train.json, masks: data/deepcrack/train-masks}
val: {images: data/deepcrack/val, boxes: data/deepcrack/val.json}
frozen_batch_norm: 0
steps: 3000
validate_every: 1000
augmentation:
  sizes: [[384, 384], [320, 320], [544, 384]]
  scale: [0.5, 1.3]
  generated_surfaces: 0.08
  generated_cracks: 0.15
  distractions: 0.1
  weather: {clear: 2, rain: 3, snow: 3.5, fog: 1.2, low_light: 0.2, motion_blur: 0.2}
loss: {mask: 5}
patches: {pretraining_steps: 80}
optimiser: {ema_decay: 0.999}

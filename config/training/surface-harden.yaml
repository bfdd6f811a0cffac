# The last stage of the bundled `surface` model, after surface-refine.yaml.
out: runs/surface-harden
start_from: runs/surface-refine/best.safetensors
frozen: [backbone.conv_stem, backbone.bn1, backbone.blocks.0,
         backbone.blocks.1.0.conv_pw, backbone.blocks.1.0.bn1, backbone.blocks.1.0.conv_dw]
model:
  classes: [crack]
  licence: non-commercial research and education only (DeepCrack)
  confidence: 0.3
  boxes: mask
train:
  - {images: data/deepcrack/train, boxes: data/deepcrack/train.json, masks: data/deepcrack/train-masks}
frozen_batch_norm: 0
steps: 1350
pictures_per_step: 4
augmentation:
  sizes: [[384, 384], [320, 320], [544, 384]]
  scale: [0.55, 1.3]
  generated_surfaces: 0.12
  crack_free_surfaces: 0.55
  generated_cracks: 0.12
  distractions: 0.3
  refocused: 0.25
  mosaics: 0.1
  weather: {clear: 2, rain: 3, snow: 3.5, fog: 1.3, low_light: 0.15, motion_blur: 0.15}
loss: {mask: 6, perceptual: 0, contrastive: 0, picture: 4}
optimiser: {learning_rate: 0.0007, warmup_steps: 50}

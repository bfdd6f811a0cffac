# The bundled `road-fast` model: a fine-tuning with frozen batch norm statistics. Extract its initial weights first:
#   mkdir -p runs/initial
#   git show 400486e:crack_perception/models/weights/road-fast.safetensors > runs/initial/road-fast.safetensors
out: runs/road-fast
start_from: runs/initial/road-fast.safetensors
model:
  network:
    backbone_hidden: [32, 32, 48, 64, 0, 96, 128, 0, 0, 160, 192, 192, 256, 256]
    detection_channels: [16, 48, 96]
    restoration_channels: [8, 16, 32, 32]
    restoration_depths: [0, 0, 0, 1]
    frequency_channels: 1
    key_stride: 64
  classes: [longitudinal, transverse, alligator, pothole, repair]
  licence: CC BY-SA 4.0 (RDD2022), MIT (Cracks and Potholes in Road Images)
  confidence: 0.3
train:
  - {images: data/road-drone/train, boxes: data/road-drone/train.json, weight: 1.5}
  - {images: data/road-drone/train, boxes: data/road-drone/train-rare.json, weight: 1.5}
  - {images: data/road-ground/train, boxes: data/road-ground/train.json, weight: 2.4, upright: true}
  - {images: data/road-masks/train, masks: data/road-masks/train-masks, weight: 0.8, upright: true}
val:
  - {images: data/road-drone/val, boxes: data/road-drone/val.json}
  - {images: data/road-ground/val, boxes: data/road-ground/val.json}
  - {images: data/road-japan/val, boxes: data/road-japan/val.json}
  - {images: data/road-us/val, boxes: data/road-us/val.json}
  - {images: data/quays/val, boxes: data/quays/val.json}
  - {images: data/concrete/val, boxes: data/concrete/val.json}
  - {images: data/deepcrack/val, boxes: data/deepcrack/val.json}
steps: 300
frozen_batch_norm: 1
augmentation:
  sizes: [[384, 384]]
  scale: [0.7, 1.15]
  generated_surfaces: 0.06
  crack_free_surfaces: 0.3
  generated_cracks: 0.12
  distractions: 0.1
  clutter: 0.1
  recoloured: 0.5
  refocused: 0.25
  weather: {clear: 3.6, rain: 2.6, snow: 2.2, fog: 1.3, low_light: 0.15, motion_blur: 0.15}
loss: {classes: 0.5, mask: 2.5, auxiliary: 0.3, picture: 6, perceptual: 0, contrastive: 0}
optimiser: {learning_rate: 0.0001, backbone_rate: 1, weight_decay: 0.03, warmup_steps: 10, ema_decay: 0.999}

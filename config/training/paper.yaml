# Auxcoformer at the paper's size, with its recipe, on DeepCrack. Meant for a GPU.
out: runs/paper
model:
  classes: [crack]
  licence: non-commercial research and education only (DeepCrack)
  network:
    backbone: csp
    detection_channels: [256, 512, 640]
    detection_depth: 1
    restoration_channels: [64, 128, 256, 512]
    restoration_depths: [1, 1, 2, 7]
    restoration_expansion: 2.66
    frequency_channels: 16
    pooled_keys: false
train:
  - {images: data/deepcrack/train, boxes: data/deepcrack/train.json, masks: data/deepcrack/train-masks}
val: {images: data/deepcrack/val, boxes: data/deepcrack/val.json}
steps: 60000
batch_size: 2
workers: 2
save_every: 1000
validate_every: 2000
augmentation:
  sizes: [[448, 448]]
  weather: {rain: 1, snow: 1}
patches: {layers: 30, size: 32, boxes_per_step: 8, pretraining_steps: 1000}
optimiser: {name: sgd, learning_rate: 0.01, backbone_rate: 1, momentum: 0.937, weight_decay: 0.0005, warmup_steps: 500}

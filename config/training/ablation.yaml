# The budget that benchmarks/ablations.py gives each variant of the compact Auxcoformer, from ImageNet weights.
out: runs/ablations
model:
  classes: [crack]
  licence: non-commercial research and education only (DeepCrack)
train:
  - {images: data/deepcrack/train, boxes: data/deepcrack/train.json, masks: data/deepcrack/train-masks}
frozen_batch_norm: 0
steps: 400
save_every: 400
precision: fp32
pictures_per_step: 1
augmentation:
  sizes: [[256, 192]]
  scale: [0.4, 0.6]  # score with `--input-size 272`, which halves the images too
  weather: {rain: 1, snow: 1}
patches: {pretraining_steps: 30, boxes_per_step: 1}
optimiser: {learning_rate: 0.002, warmup_steps: 25}

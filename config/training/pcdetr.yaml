# The first stage of the bundled `pcdetr` model. Its stored features take 10 GB.
out: runs/pcdetr
model:
  network: {architecture: pcdetr}
  classes: [longitudinal, transverse, alligator, pothole, repair]
  licence: CC BY-SA 4.0 (RDD2022)
  confidence: 0.45
train:
  - {images: data/road-drone/train, boxes: data/road-drone/train.json}
  - {images: data/road-ground/train, boxes: data/road-ground/train.json, upright: true, weight: 0.8}
val: {images: data/road-drone/val, boxes: data/road-drone/val.json}
stored_samples: 6400
frozen_batch_norm: 0
steps: 3500
validate_every: 3500
batch_size: 16
augmentation:
  sizes: [[448, 448]]
  scale: [0.82, 1.1]
  weather: {clear: 6, rain: 1.5, snow: 1.4, fog: 1.1}
loss: {box: 3, classes: 1}
optimiser: {learning_rate: 0.0007, weight_decay: 0.1}

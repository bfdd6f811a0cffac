# The second stage of the bundled `pcdetr` model, after pcdetr.yaml. Its stored features take 15 GB.
out: runs/pcdetr-refine
start_from: runs/pcdetr/last.safetensors
model:
  network: {architecture: pcdetr}
  classes: [longitudinal, transverse, alligator, pothole, repair]
  licence: CC BY-SA 4.0 (RDD2022)
  confidence: 0.45
train:
  - {images: data/road-drone/train, boxes: data/road-drone/train.json}
  - {images: data/road-ground/train, boxes: data/road-ground/train.json, upright: true, weight: 0.8}
stored_samples: 9600
frozen_batch_norm: 0
steps: 1600
batch_size: 16
seed: 1
augmentation:
  sizes: [[448, 448]]
  scale: [0.82, 1.1]
  weather: {clear: 4, rain: 2.8, snow: 1.95, fog: 1.25}
loss: {box: 3, classes: 1}
optimiser: {learning_rate: 0.0005, weight_decay: 0.1}

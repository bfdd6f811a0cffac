# PCDETR with its paper's recipe (section 3.1), for a GPU. The paper first trains on COCO; name such weights in `start_from`.
# It gives no schedule or loss weights, so the cosine decay and those weights are ours.
out: runs/pcdetr-paper
model:
  network: {architecture: pcdetr, size: T, frozen_backbones: false, detail: false, queries: 100, dropout: 0.1}
  classes: [longitudinal, transverse, alligator, pothole, repair]
  licence: CC BY-SA 4.0 (RDD2022)
train:
  - {images: data/road-drone/train, boxes: data/road-drone/train.json}
  - {images: data/road-ground/train, boxes: data/road-ground/train.json, upright: true}
val: {images: data/road-drone/val, boxes: data/road-drone/val.json}
steps: 53000  # 50 epochs of these 2,120 images
batch_size: 2
seed: 42
augmentation: {sizes: [[512, 512]], weather: {clear: 1}}
loss: {box: 3, classes: 1}
optimiser: {name: adamw, learning_rate: 0.0001, backbone_rate: 1, weight_decay: 0.0001, warmup_steps: 0, ema_decay: 0}

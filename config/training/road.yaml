# The bundled `road` model. For a GPU. Train road-teacher.yaml first, and extract the initial weights:
#   mkdir -p runs/initial && git show 400486e:crack_perception/models/weights/road.safetensors > runs/initial/road.safetensors
out: runs/road
start_from: runs/initial/road.safetensors
teacher: runs/road-teacher/last.safetensors
model:
  network: {key_stride: 64}
  classes: [longitudinal, transverse, alligator, pothole, repair]
  licence: CC BY-SA 4.0 (RDD2022), MIT (Cracks and Potholes in Road Images), CC BY-SA 4.0 (quay walls, Coal Oil Point), CC BY 4.0 (Özgenel)
  confidence: 0.3
train:
  - {images: data/road-drone/train, boxes: data/road-drone/train.json, weight: 1.5}
  - {images: data/road-drone/train, boxes: data/road-drone/train-rare.json, weight: 1.5}
  - {images: data/road-ground/train, boxes: data/road-ground/train.json, weight: 2.4, upright: true}
  - {images: data/road-masks/train, masks: data/road-masks/train-masks, weight: 0.8, upright: true}
  - {images: data/road-japan/train, boxes: data/road-japan/train.json, weight: 0.65, upright: true}
  - {images: data/road-us/train, boxes: data/road-us/train.json, weight: 0.65, upright: true}
  - {images: data/quays/train, boxes: data/quays/train.json, weight: 1.5}
  - {images: data/concrete/train, boxes: data/concrete/train.json, masks: data/concrete/train-masks, weight: 0.8}
  - {images: data/fields/train, boxes: data/fields/train.json, weight: 0.7}
val:
  - {images: data/road-drone/val, boxes: data/road-drone/val.json}
  - {images: data/road-ground/val, boxes: data/road-ground/val.json}
  - {images: data/road-japan/val, boxes: data/road-japan/val.json}
  - {images: data/road-us/val, boxes: data/road-us/val.json}
  - {images: data/quays/val, boxes: data/quays/val.json}
  - {images: data/concrete/val, boxes: data/concrete/val.json}
  - {images: data/deepcrack/val, boxes: data/deepcrack/val.json}
steps: 5000
save_every: 1000
validate_every: 5000
batch_size: 32
pictures_per_step: 16
workers: 9
augmentation:
  sizes: [[512, 512]]
  scale: [0.7, 1.5]
  generated_surfaces: 0.03
  crack_free_surfaces: 0.3
  generated_cracks: 0.07
  distractions: 0.1
  clutter: 0.14
  recoloured: 0.5
  refocused: 0.25
  mosaics: 0.3
  weather: {clear: 3.6, rain: 2.6, snow: 2.2, fog: 1.3, low_light: 0.15, motion_blur: 0.15}
loss:
  box: 6
  classes: 0.5
  mask: 2.5
  auxiliary: 0.3
  picture: 6
  perceptual: 0.15
  taught_box: 4
  taught_classes: 1
  taught_maps: 4
optimiser: {learning_rate: 0.002, backbone_rate: 0.75, ema_decay: 0.999, warmup_steps: 200}

# A small real study that needs no download and no GPU.
base: {extends: demo.yaml, trainer.max_epochs: 200}
seeds: [0, 1]
rows:
  baseline: {augment: []}
  rc: {augment: [crop]}
  Mixup: {augment: [mixup]}
  CutMix + rc: {augment: [crop, cutmix]}
  AutoAug + rc: {augment: [crop, autoaugment]}
  CutMix + rc + AutoAug: {augment: [crop, autoaugment, cutmix]}
columns:
  symmetric 20%: {noise.rate: 0.2}
  symmetric 50%: {noise.rate: 0.5}

# Table III of Pereira, Carneiro and Cordeiro (2022).
published: true
extends: augmentations.yaml
rows:
  random posterize: {augment: [posterize]}
  random solarize: {augment: [solarize]}
  CutMix + rc + AutoAug: {augment: [crop, autoaugment, cutmix]}
  Mixup + rc + AutoAug: {augment: [crop, autoaugment, mixup]}
  CutMix + Mixup + rc: {augment: [crop, cutmix, mixup]}
  DivideMix (w/ Mixup): {extends: dividemix.yaml}
  DivideMix (w/ Mixup) + AutoAug: {extends: dividemix_autoaug.yaml}
  DivideMix (w/ CutMix): {extends: dividemix_cutmix.yaml}
  DivideMix (w/ CutMix) + AutoAug: {extends: dividemix_cutmix_autoaug.yaml}
columns:
  CIFAR-10 symmetric 20%: {data.name: cifar10, noise.kind: symmetric, noise.rate: 0.2}
  CIFAR-10 symmetric 50%: {data.name: cifar10, noise.kind: symmetric, noise.rate: 0.5}
  CIFAR-10 symmetric 80%: {data.name: cifar10, noise.kind: symmetric, noise.rate: 0.8}
  CIFAR-10 asymmetric 40%: {data.name: cifar10, noise.kind: asymmetric, noise.rate: 0.4}
  CIFAR-100 symmetric 20%: {data.name: cifar100, noise.kind: symmetric, noise.rate: 0.2}
  CIFAR-100 symmetric 50%: {data.name: cifar100, noise.kind: symmetric, noise.rate: 0.5}
  CIFAR-100 symmetric 80%: {data.name: cifar100, noise.kind: symmetric, noise.rate: 0.8}
  CIFAR-100 asymmetric 40%: {data.name: cifar100, noise.kind: asymmetric, noise.rate: 0.4}

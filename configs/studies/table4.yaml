# Table IV of Pereira, Carneiro and Cordeiro (2022).
published: true
base: standard.yaml
rows:
  baseline: {augment: []}
  rc + CutMix + AutoAug: {augment: [crop, autoaugment, cutmix]}
  DivideMix (w/ Mixup): {extends: dividemix.yaml}
  DivideMix (w/ Mixup) + AutoAug: {extends: dividemix_autoaug.yaml}
  DivideMix (w/ CutMix): {extends: dividemix_cutmix.yaml}
  DivideMix (w/ CutMix) + AutoAug: {extends: dividemix_cutmix_autoaug.yaml}
columns:
  Clothing1M: {data.name: clothing1m}

# The rows that Tables II and III share. rc is a random crop.
base: standard.yaml
rows:
  baseline: {augment: []}
  rc: {augment: [crop]}
  random horizontal flip: {augment: [flip]}
  random rotation: {augment: [rotate]}
  random translation-x: {augment: [translate_x]}
  random shear-x: {augment: [shear_x]}
  rc + translation + shear: {augment: [crop, translate_x, shear_x]}
  all basic transformations:
    augment: [crop, flip, rotate, translate_x, translate_y, shear_x, shear_y, invert, equalize,
              posterize, contrast, autocontrast, brightness, sharpness, solarize]
  AutoAug: {augment: [autoaugment]}
  RandAug: {augment: [randaugment]}
  Cutout: {augment: [cutout]}
  CutMix: {augment: [cutmix]}
  AugMix: {augment: [augmix]}
  Mixup: {augment: [mixup]}
  AutoAug + rc: {augment: [crop, autoaugment]}
  RandAug + rc: {augment: [crop, randaugment]}
  Cutout + rc: {augment: [crop, cutout]}
  Mixup + rc: {augment: [crop, mixup]}
  CutMix + rc: {augment: [crop, cutmix]}
  AugMix + rc: {augment: [crop, augmix]}
  AutoAug + rc + translation + shear: {augment: [crop, translate_x, shear_x, autoaugment]}
  RandAug + rc + translation + shear: {augment: [crop, translate_x, shear_x, randaugment]}
  Cutout + rc + translation + shear: {augment: [crop, translate_x, shear_x, cutout]}
  Mixup + rc + translation + shear: {augment: [crop, translate_x, shear_x, mixup]}
  CutMix + rc + translation + shear: {augment: [crop, translate_x, shear_x, cutmix]}
  AugMix + rc + translation + shear: {augment: [crop, translate_x, shear_x, augmix]}

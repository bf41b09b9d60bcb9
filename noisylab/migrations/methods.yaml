# What old runs did not record about their built-in method.
probe:
  frozen: true
dividemix:
  # Version 1 recorded no citation, and this was its one published method.
  citation: |-
    @inproceedings{li2020dividemix,
      title = {{DivideMix}: Learning with Noisy Labels as Semi-supervised Learning},
      author = {Li, Junnan and Socher, Richard and Hoi, Steven C. H.},
      booktitle = {ICLR},
      year = {2020}
    }
  # Presets that have changed since, by version and data set.
  presets:
    1:
      digits: {method.lambda_u: 0}
      mnist: {method.lambda_u: 0}
      cifar10: {method.warmup_epochs: 10}
      cifar100: {method.warmup_epochs: 30}
      clothing1m: {method.warmup_epochs: 1}

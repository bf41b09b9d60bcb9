extends: dividemix.yaml
augment: [crop, flip, autoaugment, mixup]

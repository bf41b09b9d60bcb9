extends: dividemix.yaml
augment: [crop, auto_flip, autoaugment, mixup]

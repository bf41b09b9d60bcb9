extends: dividemix.yaml
augment: [crop, flip, cutmix]

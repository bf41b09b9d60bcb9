extends: dividemix.yaml
augment: [crop, auto_flip, cutmix]

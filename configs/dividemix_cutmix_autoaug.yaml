# The study's headline method.
extends: dividemix.yaml
augment: [crop, flip, autoaugment, cutmix]

# The study's headline method.
extends: dividemix.yaml
augment: [crop, auto_flip, autoaugment, cutmix]

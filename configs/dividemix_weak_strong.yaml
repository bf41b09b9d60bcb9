# Targets from weak views, training on strong ones: AugDesc-WS (Nishi et al., 2021).
extends: dividemix_autoaug.yaml
method:
  target_augment: [crop, auto_flip]

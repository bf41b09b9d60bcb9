# A linear head on frozen DINOv2 features. It uses outside pretraining, and needs no GPU.
method:
  name: probe

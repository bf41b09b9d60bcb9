# The early peak of Table III's baseline, under each reading of what the study leaves unsaid.
# The rate is constant, as in the first half of a full run.
base:
  extends: standard.yaml
  trainer.max_epochs: 12
  optimizer.schedule: constant
  noise.kind: symmetric
  wandb.mode: disabled
rows:
  as shipped: {}
  default initialisation: {model.name: "benchmarks/readings.py:default_initialisation"}
  zero residual: {model.name: "benchmarks/readings.py:zero_residual"}
  float32: {trainer.precision: 32-true}
  3x3 pooled: {model.name: "benchmarks/readings.py:small_kernel_pooled"}
  7x7 unpooled: {model.name: "benchmarks/readings.py:large_kernel_unpooled"}
columns:
  CIFAR-10 20%: {data.name: cifar10, noise.rate: 0.2}
  CIFAR-10 80%: {data.name: cifar10, noise.rate: 0.8}
  CIFAR-100 20%: {data.name: cifar100, noise.rate: 0.2}

# The probe with one config on every kind of noise. It uses outside pretraining.
base: ../probe.yaml
rows:
  Probe: {}
columns:
  CIFAR-100 asymmetric 40%: {data.name: cifar100, noise.kind: asymmetric, noise.rate: 0.4}
  CIFAR-100 symmetric 80%: {data.name: cifar100, noise.kind: symmetric, noise.rate: 0.8}
  CIFAR-100 untouched: {data.name: cifar100, noise.kind: none}
  CIFAR-10N worst: {data.name: cifar10, noise.kind: human}
  CIFAR-10N aggregate: {data.name: cifar10, noise.kind: human, noise.variant: aggre_label}

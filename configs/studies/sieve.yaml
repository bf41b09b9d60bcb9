# Sieve with one config on every kind of noise.
base: ../sieve.yaml
rows:
  Sieve: {}
columns:
  CIFAR-10 symmetric 20%: {data.name: cifar10, noise.kind: symmetric, noise.rate: 0.2}
  CIFAR-10 symmetric 50%: {data.name: cifar10, noise.kind: symmetric, noise.rate: 0.5}
  CIFAR-10 symmetric 80%: {data.name: cifar10, noise.kind: symmetric, noise.rate: 0.8}
  CIFAR-10 asymmetric 40%: {data.name: cifar10, noise.kind: asymmetric, noise.rate: 0.4}
  CIFAR-100 symmetric 20%: {data.name: cifar100, noise.kind: symmetric, noise.rate: 0.2}
  CIFAR-100 symmetric 50%: {data.name: cifar100, noise.kind: symmetric, noise.rate: 0.5}
  CIFAR-100 symmetric 80%: {data.name: cifar100, noise.kind: symmetric, noise.rate: 0.8}
  CIFAR-100 asymmetric 40%: {data.name: cifar100, noise.kind: asymmetric, noise.rate: 0.4}
  CIFAR-10N worst: {data.name: cifar10, noise.kind: human}

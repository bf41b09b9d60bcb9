# Sieve on problems that a CPU can run, in plain float32. Its design was chosen on seed 0 of the
# columns marked "tuned".
base: {model.name: small_cnn, data.test_subset: 2000, wandb.mode: disabled, accelerate: false}
seeds: [1]
rows:
  Sieve: {extends: sieve.yaml, trainer.max_epochs: 30}
columns:
  CIFAR-10 50% (tuned): {data: {name: cifar10, subset: 8000}, noise.rate: 0.5}
  CIFAR-10 80% (tuned): {data: {name: cifar10, subset: 8000}, noise.rate: 0.8}
  CIFAR-10 asymmetric 40% (tuned): {data: {name: cifar10, subset: 8000}, noise.kind: asymmetric}
  CIFAR-10N worst (tuned): {data: {name: cifar10, subset: 8000}, noise.kind: human}
  MNIST 90% (tuned): {data: {name: mnist, subset: 5000}, noise.rate: 0.9}
  MNIST 20%: {data: {name: mnist, subset: 5000}, noise.rate: 0.2}
  MNIST instance 40%: {data: {name: mnist, subset: 5000}, noise.kind: instance}
  CIFAR-100 asymmetric 40%: {data: {name: cifar100, subset: 8000}, noise.kind: asymmetric}

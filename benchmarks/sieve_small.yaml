# Sieve beside DivideMix on problems that a CPU can run. DivideMix's epochs cost over three times as
# much, so it gets a third as many, which leaves it a little more time, except on CIFAR-100, where
# it keeps few labels: there, run it with trainer.max_epochs=18. Sieve's design was chosen on
# seed 0 of the columns marked "tuned".
base: {model.name: small_cnn, data.test_subset: 2000, wandb.mode: disabled}
seeds: [1]
rows:
  Sieve: {extends: sieve.yaml, trainer.max_epochs: 30}
  DivideMix: {method: {name: dividemix, warmup_epochs: 3}, trainer.max_epochs: 10}
columns:
  CIFAR-10 50% (tuned): {data: {name: cifar10, subset: 8000}, noise.rate: 0.5}
  CIFAR-10 80% (tuned): {data: {name: cifar10, subset: 8000}, noise.rate: 0.8}
  CIFAR-10 asymmetric 40% (tuned): {data: {name: cifar10, subset: 8000}, noise.kind: asymmetric}
  CIFAR-10N worst (tuned): {data: {name: cifar10, subset: 8000}, noise.kind: human}
  MNIST 90% (tuned): {data: {name: mnist, subset: 5000}, noise.rate: 0.9}
  MNIST 20%: {data: {name: mnist, subset: 5000}, noise.rate: 0.2}
  MNIST instance 40%: {data: {name: mnist, subset: 5000}, noise.kind: instance}
  CIFAR-100 asymmetric 40%: {data: {name: cifar100, subset: 8000}, noise.kind: asymmetric}

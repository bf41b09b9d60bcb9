# What Sieve costs when no label is wrong: standard training with its augmentation and optimiser.
base:
  model.name: small_cnn
  data: {test_subset: 2000, batch_size: 32}
  noise.kind: none
  optimizer: {lr: 0.0354, schedule: cosine, nesterov: true, weight_decay: 7.0e-4}
  trainer.max_epochs: 30
  wandb.mode: disabled
  accelerate: false
  augment: [crop, autoaugment, {cutmix: {probability: 0.7, per_sample: true}}]
seeds: [1]
rows:
  Sieve: {method.name: sieve}
  Standard: {method.name: standard}
columns:
  MNIST: {data: {name: mnist, subset: 5000}}
  CIFAR-10: {data: {name: cifar10, subset: 5000}}

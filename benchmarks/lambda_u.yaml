# DivideMix's λu on data that its authors never ran, beside standard training with a crop.
base: {model.name: small_cnn, wandb.mode: disabled, trainer.max_epochs: 40, augment: [crop]}
seeds: [1]
rows:
  crop: {method.name: standard, optimizer.lr: 0.02}
  λu 0: {method: {name: dividemix, lambda_u: 0}}
  λu 25: {method: {name: dividemix, lambda_u: 25}}
  λu 50: {method: {name: dividemix, lambda_u: 50}}
columns:
  digits 20%: {data.name: digits, noise.rate: 0.2}
  digits 50%: {data.name: digits, noise.rate: 0.5}
  digits 80%: {data.name: digits, noise.rate: 0.8}
  digits instance 40%: {data.name: digits, noise.kind: instance}
  MNIST 90%: {data: {name: mnist, subset: 2000, test_subset: 1000}, noise.rate: 0.9}
  CIFAR-10N worst: {data: {name: cifar10, subset: 2000, test_subset: 1000}, noise.kind: human}

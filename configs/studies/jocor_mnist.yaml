# The MNIST table of Wei et al. (2020). Their figure is the mean of the last ten epochs. All rows
# train as their code does; that the first two use its perceptron too is inferred.
base:
  data: {name: mnist, batch_size: 128, mean: [0], std: [1]}
  model.name: mlp
  augment: []
  optimizer: {name: adam, lr: 0.001, weight_decay: 0, schedule: linear, final_momentum: 0.1}
  optimizer.drop_epoch: 79
  trainer: {max_epochs: 199, limit_train_batches: 401}
rows:
  Standard: {method.name: standard}
  Co-teaching: {method.name: coteaching}
  JoCoR: {method.name: jocor}
columns:
  symmetric 20%: {noise: {rate: 0.2, include_true_class: false}}
  symmetric 50%: {noise: {rate: 0.5, include_true_class: false}}
  symmetric 80%: {noise: {rate: 0.8, include_true_class: false}}
  # Half of the classes keep their labels, so a fifth of all labels are wrong.
  asymmetric 40%:
    noise: {kind: matrix, map: {7: 1, 2: 7, 3: 8, 5: 6, 6: 5}, rate: 0.4}
    method.noise_rate: 0.2

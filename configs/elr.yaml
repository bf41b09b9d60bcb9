# Early-learning regularisation (Liu et al., 2020).
method:
  name: elr

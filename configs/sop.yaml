# Sparse over-parameterisation (Liu et al., 2022).
method:
  name: sop

# ELR+ (Liu et al., 2020).
method:
  name: elr_plus

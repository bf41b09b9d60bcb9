# SOP+ (Liu et al., 2022).
method:
  name: sop_plus

# Symmetric cross-entropy (Wang et al., 2019).
method:
  name: sce

# Generalised cross-entropy (Zhang and Sabuncu, 2018).
method:
  name: gce

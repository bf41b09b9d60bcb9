# Normalised plus reverse cross-entropy (Ma et al., 2020).
method:
  name: nce_rce

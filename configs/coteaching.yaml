# Co-teaching (Han et al., 2018). It is told the noise rate.
method:
  name: coteaching

# JoCoR (Wei et al., 2020). It is told the noise rate.
method:
  name: jocor

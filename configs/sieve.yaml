# One set of defaults for every kind of noise.
method:
  name: sieve

"""`python -m train` is `noisylab train`."""

import sys

from noisylab.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])

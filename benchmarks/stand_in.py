"""`python -m benchmarks.stand_in MODULE ...` is `python -m MODULE ...` on the stand-in GPU."""

import runpy
import sys

from noisylab.testing.stand_in_gpu import stand_in_gpu

if __name__ == "__main__":
    del sys.argv[0]
    with stand_in_gpu():
        runpy.run_module(sys.argv[0], run_name="__main__")

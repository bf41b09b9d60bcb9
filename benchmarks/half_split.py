"""The command line, with DivideMix's split held at half of the samples after each real fit.

An epoch's cost follows the size of the labelled set, so a fair timing must fix it.
"""

import numpy as np

from lightning_modules.methods import dividemix
from lightning_modules.selection import fit_mixture
from noisylab.cli import main


def halved(losses, seed):
    # A real run's last batch has a new size every epoch. The jitter keeps that, and changes the
    # amount of work by only 0.1%.
    jitter = int((seed % 101 - 50) * len(losses) / 100_000)
    lower = np.argsort(np.argsort(losses)) < len(losses) // 2 + jitter
    return fit_mixture(losses, seed)._replace(clean_probability=np.where(lower, 0.9, 0.1))


if __name__ == "__main__":
    dividemix.fit_mixture = halved
    main()

"""The images that are blank, or far darker or blurrier than their set."""

import numpy as np

BLANK = 6  # levels out of 255, by which no part of the image differs from the rest
DARK = 0.25  # of the set's usual brightness
BLURRY = 0.4  # of the set's usual sharpness
# A set that is mostly so by nature, such as night scenes, has no such fault.
FEWEST_SOUND = 0.8


def faults_of(sketches: np.ndarray) -> np.ndarray:
    """For each image `blank`, `dark`, `blurry` or nothing."""
    read = sketches["read"]
    faults = np.full(len(sketches), "", object)
    if not read.any():
        return faults
    for name, measure, share in (("blurry", "sharpness", BLURRY), ("dark", "brightness", DARK)):
        low = read & (sketches[measure] < share * np.median(sketches[measure][read]))
        if 1 - low.mean() >= FEWEST_SOUND:
            faults[low] = name
    blank = read & (sketches["contrast"] < BLANK)
    if blank.mean() < 0.5:
        faults[blank] = "blank"
    return faults

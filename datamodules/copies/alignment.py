"""Laying one sketch over another: by a flip or a quarter turn, or by matching keypoints."""

import cv2
import numpy as np
import torch
from torch import Tensor

FEWEST_INLIERS = 12


def orientations(images: Tensor) -> Tensor:
    """The eight mirrorings and turns of square images, in a new second dimension."""
    flips = [images, images.flip(1), images.flip(2), images.flip(1, 2)]
    return torch.stack([*flips, *(flip.transpose(1, 2) for flip in flips)], 1)


def oriented(image: np.ndarray, number: int) -> np.ndarray:
    """One of the eight `orientations`."""
    flipped = np.flip(image, [(), (0,), (1,), (0, 1)][number % 4])
    return flipped.swapaxes(0, 1) if number >= 4 else flipped


def alignment(first: np.void, second: np.void) -> np.ndarray | None:
    """The shift, turn and scale that most keypoints agree on, between frames of side 1."""
    if min(first["count"], second["count"]) < FEWEST_INLIERS:
        return None
    ours, theirs = (sketch["descriptors"][: sketch["count"]] for sketch in (first, second))
    distances, partners = cv2.batchDistance(
        ours, theirs, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2
    )
    good = np.flatnonzero(distances[:, 0] < 0.8 * distances[:, 1])
    if len(good) < FEWEST_INLIERS:
        return None
    points = first["points"][good], second["points"][partners[good, 0]]
    start, end = (xy.astype(np.float32) + 0.5 for xy in points)
    matrix, inliers = cv2.estimateAffinePartial2D(
        start, end, ransacReprojThreshold=2.5, maxIters=200
    )
    if matrix is None or inliers.sum() < FEWEST_INLIERS:
        return None
    return matrix * [*first["size"], 1] / second["size"][:, None]


def warp_affine(image: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A square image warped into another's frame, and a mask of the part that it covers."""
    side = len(image)
    # OpenCV puts whole numbers at the centres of pixels.
    shift = matrix[:, 2] * side + matrix[:, :2].sum(1) / 2 - 0.5
    moved = np.column_stack([matrix[:, :2], shift]), (side, side)
    covered = cv2.warpAffine(np.ones((side, side), np.float32), *moved) > 0.99
    return cv2.warpAffine(
        image.astype(np.float32), *moved, borderMode=cv2.BORDER_REPLICATE
    ), covered

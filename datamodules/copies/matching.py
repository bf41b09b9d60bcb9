"""Which sketches show one picture.

A nearest-neighbour index proposes pairs. Each pair is aligned by a flip, a quarter turn or matching
keypoints. The two are copies if they are then much closer than their local distance scale, which
is the usual distance to an image's neighbours. A fixed threshold would group look-alikes, such as
scans of one printed form.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from scipy.fft import dctn
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from datamodules.copies.links import Link
from datamodules.copies.neighbours import nearest

NEIGHBOURS = 20  # The local distance scale is the upper quartile of the distances to this many.
# A copy is within this multiple of the scale squared: for whole frames, and aligned by keypoints.
THRESHOLD, ALIGNED_THRESHOLD = 0.14, 0.24
FEWEST_INLIERS = 12
LEAST_OVERLAP = 0.4
MOST_COLOUR_CHANGE = 0.15
BLOCK = 512


def orientations(images: Tensor) -> Tensor:
    """The eight mirrorings and turns of square images, in a new second dimension."""
    flips = [images, images.flip(1), images.flip(2), images.flip(1, 2)]
    return torch.stack([*flips, *(flip.transpose(1, 2) for flip in flips)], 1)


def thumbnails(sketches: np.ndarray) -> Tensor:
    """High-pass filtered 32 × 32 images, scaled to unit length."""
    small = avg_pool2d(torch.from_numpy(sketches["grey"].astype(np.float32))[:, None], 2)
    detail = small - avg_pool2d(small, 7, 1, 3, count_include_pad=False)
    # The floor keeps a blank frame's rounding errors from passing for a picture.
    return normalize(detail.flatten(1), eps=8).view(-1, 32, 32)


def invariant_descriptors(thumbnails: Tensor) -> np.ndarray:
    """Vectors that no flip or quarter turn changes, since those only swap or negate DCT terms."""
    terms = np.abs(dctn(thumbnails.numpy(), axes=(1, 2), norm="ortho")[:, :11, :11])
    upper, lower = np.triu_indices(11)
    terms, transposed = terms[:, upper, lower], terms[:, lower, upper]
    return np.concatenate([terms + transposed, np.abs(terms - transposed)[:, upper < lower]], 1)


def same_colours(first: np.ndarray, second: np.ndarray) -> bool:
    """Compares aligned RGB pixels, since the same shirt in another colour is another picture."""
    shares = [(rgb + 16.0) / (rgb.sum(1, keepdims=True) + 48) for rgb in (first, second)]
    return bool(np.quantile(np.abs(shares[0] - shares[1]).max(1), 0.97) < MOST_COLOUR_CHANGE)


def thumbnail_links(sketches: np.ndarray) -> tuple[list[Link], np.ndarray]:
    """The copies that keep the whole frame, and each image's local distance scale."""
    blocks = torch.arange(len(sketches)).split(BLOCK)
    small = torch.cat([thumbnails(sketches[rows.numpy()]).half() for rows in blocks])
    terms = np.concatenate([invariant_descriptors(small[rows].float()) for rows in blocks])
    others = torch.from_numpy(nearest(terms - terms.mean(0), NEIGHBOURS))
    distance, turn = torch.empty(others.shape), torch.empty_like(others)
    for rows in blocks:
        turned = orientations(small[rows]).flatten(2).float()
        cosines = small[others[rows]].flatten(2).float() @ turned.mT
        cosines[..., 0] += 1e-3  # This breaks the tie, so a symmetrical picture is not turned.
        best, turn[rows] = cosines.max(2)
        distance[rows] = 1 - best + 1e-3 * (turn[rows] == 0)
    scale = distance.kthvalue(math.ceil(0.75 * others.shape[1])).values
    # Among varied photos, very near neighbours are themselves copies, so the scale has a floor.
    scale = scale.clamp_min(scale.median().clamp_max(0.7) ** 2).clamp_max(0.7)
    close = distance < THRESHOLD * torch.minimum(scale[:, None], scale[others]) ** 2
    links = []
    for row, place in close.nonzero().tolist():
        other, how = int(others[row, place]), int(turn[row, place])
        colour = orientations(torch.from_numpy(sketches["colour"][[row]]))[0, how].numpy()
        if same_colours(colour.reshape(-1, 3), sketches["colour"][other].reshape(-1, 3)):
            links.append(Link(row, other, how > 0))
    return [link for link in links if link.first != link.second], scale.numpy()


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


def aligned_link(sketches: np.ndarray, first: int, second: int, scale: float) -> Link | None:
    if (matrix := alignment(sketches[first], sketches[second])) is None:
        return None
    if not LEAST_OVERLAP < (area := np.linalg.det(matrix[:, :2])) < 1 / LEAST_OVERLAP:
        return None
    moved, covered = warp_affine(sketches["grey"][first], matrix)
    if covered.mean() / max(1, area) < LEAST_OVERLAP:
        return None
    inside = cv2.erode(covered.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
    ours, theirs = (
        (cv2.GaussianBlur(grey, (0, 0), 0.6) - cv2.blur(grey, (5, 5)))[inside]
        for grey in (moved, sketches["grey"][second].astype(np.float32))
    )
    cosine = ours @ theirs / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-6)
    colour, covered = warp_affine(sketches["colour"][first], matrix)
    if 1 - cosine < ALIGNED_THRESHOLD * scale**2 and covered.any():  # noqa: SIM102
        if same_colours(colour[covered], sketches["colour"][second][covered]):
            return Link(first, second, abs(matrix[1, 0]) > matrix[0, 0])
    return None


def keypoint_links(
    sketches: np.ndarray,
    local_distance_scale: np.ndarray,
    features: np.ndarray | None,
    known: list[Link],
) -> list[Link]:
    """The copies that are cropped or tilted."""
    centres = sketches["colour"][:, 2:14, 2:14].reshape(-1, 4, 3, 4, 3, 3).mean((2, 4), np.float32)
    views = [(sketches["histogram"].astype(np.float32), 4), (centres.reshape(-1, 48), 2)]
    views += [] if features is None else [(features, 2)]
    others = np.hstack([nearest(vectors - vectors.mean(0), count) for vectors, count in views])
    pairs = {(min(a, b), max(a, b)) for a, row in enumerate(others.tolist()) for b in row if a != b}
    wanted = sorted(pairs - {(min(link[:2]), max(link[:2])) for link in known})

    def try_block(start: int) -> list[Link | None]:
        block = wanted[start : start + BLOCK]
        return [aligned_link(sketches, a, b, local_distance_scale[[a, b]].min()) for a, b in block]

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        blocks = pool.map(try_block, range(0, len(wanted), BLOCK))
        return [link for block in blocks for link in block if link]


def links_between(sketches: np.ndarray, features: np.ndarray | None = None) -> list[Link]:
    """The pairs of copies. A network's `features` propose more pairs to compare."""
    if len(sketches) < 2:
        return []
    links, local_distance_scale = thumbnail_links(sketches)
    if "points" in (sketches.dtype.names or ()):
        links += keypoint_links(sketches, local_distance_scale, features, links)
    return links

"""Which sketches show one picture.

A nearest-neighbour index proposes pairs. Each pair is aligned by a flip, a quarter turn or matching
keypoints. The two are copies if they are then much closer than their local distance scale, which
is the usual distance to an image's neighbours. A fixed threshold would group look-alikes, such as
scans of one printed form. Frames of a burst are each other's neighbours, so they are recognised in
another way: they differ nowhere by more than noise.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from scipy.fft import dctn
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize

from datamodules.copies.alignment import alignment, orientations, oriented, warp_affine
from datamodules.copies.links import Link
from datamodules.copies.neighbours import nearest
from datamodules.holdout import connected

NEIGHBOURS = 20  # The local distance scale is the upper quartile of the distances to this many.
# A copy is within this multiple of the scale squared: for whole frames, and aligned by keypoints.
THRESHOLD, ALIGNED_THRESHOLD = 0.14, 0.24
SMALLEST_SCALE, LARGEST_SCALE = 0.01, 0.7
NEAREST = 3
MOST_LOCAL_CHANGE = 0.25  # in standard deviations of the image's grey levels
LEAST_OVERLAP = 0.4
MOST_COLOUR_CHANGE = 0.15
BLOCK = 512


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


def same_frame(first: np.ndarray, second: np.ndarray, where: np.ndarray | None = None) -> bool:
    """Whether aligned grey images differ nowhere by more than noise and exposure would explain."""
    blurred = (cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1.2) for grey in (first, second))
    ours, theirs = (grey if where is None else grey[where] for grey in blurred)
    ours, theirs = ((grey - grey.mean()) / (grey.std() + 1e-6) for grey in (ours, theirs))
    return bool(np.abs(ours - theirs).max() < MOST_LOCAL_CHANGE)


def scored(
    distance: float, threshold: float, scale: float, is_same_frame: Callable[[], bool]
) -> float:
    """From 0 to 1, and over a half for a copy."""
    ratio, widest = distance / (threshold * scale**2), distance / (threshold * LARGEST_SCALE**2)
    # Inside a burst every neighbour is a copy, so the local scale says nothing there.
    return 1 / (1 + max(0, widest if widest < 1 <= ratio and is_same_frame() else ratio))


def thumbnail_links(sketches: np.ndarray, rows: np.ndarray) -> tuple[list[Link], np.ndarray]:
    """The pairs among `rows` that keep the whole frame, and each one's local distance scale."""
    blocks = torch.arange(len(rows)).split(BLOCK)
    small = torch.cat([thumbnails(sketches[rows[block.numpy()]]).half() for block in blocks])
    terms = np.concatenate([invariant_descriptors(small[block].float()) for block in blocks])
    others = torch.from_numpy(nearest(terms - terms.mean(0), NEIGHBOURS))
    distance, turn = torch.empty(others.shape), torch.empty_like(others)
    for block in blocks:
        turned = orientations(small[block]).flatten(2).float()
        cosines = small[others[block]].flatten(2).float() @ turned.mT
        cosines[..., 0] += 1e-3  # This breaks the tie, so a symmetrical picture is not turned.
        best, turn[block] = cosines.max(2)
        distance[block] = 1 - best + 1e-3 * (turn[block] == 0)
    scale = distance.kthvalue(math.ceil(0.75 * others.shape[1])).values
    # Among varied photos, very near neighbours are themselves copies, so the scale has a floor.
    floor = scale.median().clamp(SMALLEST_SCALE, LARGEST_SCALE) ** 2
    scale = scale.clamp_min(floor).clamp_max(LARGEST_SCALE)
    scales = torch.minimum(scale[:, None], scale[others])
    distance[others == torch.arange(len(rows))[:, None]] = torch.inf
    wanted = distance < THRESHOLD * scales**2
    # The nearest few are enough to hold a burst together, and to score an image that has no copy.
    wanted.scatter_(1, distance.topk(min(NEAREST, others.shape[1]), largest=False).indices, True)

    def link_at(row: int, place: int) -> Link:
        first, second, how = int(rows[row]), int(rows[others[row, place]]), int(turn[row, place])
        ours, theirs = sketches[first], sketches[second]
        score = scored(
            *(float(distance[row, place]), THRESHOLD, float(scales[row, place])),
            lambda: same_frame(oriented(ours["grey"], how), theirs["grey"]),
        )
        colours = oriented(ours["colour"], how).reshape(-1, 3), theirs["colour"].reshape(-1, 3)
        return Link(first, second, how > 0, score if score <= 0.5 or same_colours(*colours) else 0)

    return [link_at(*pair) for pair in wanted.nonzero().tolist()], scale.numpy()


def aligned_link(sketches: np.ndarray, first: int, second: int, scale: float) -> Link | None:
    if (matrix := alignment(sketches[first], sketches[second])) is None:
        return None
    if not LEAST_OVERLAP < (area := np.linalg.det(matrix[:, :2])) < 1 / LEAST_OVERLAP:
        return None
    moved, covered = warp_affine(sketches["grey"][first], matrix)
    if covered.mean() / max(1, area) < LEAST_OVERLAP:
        return None
    inside = cv2.erode(covered.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
    greys = moved, sketches["grey"][second].astype(np.float32)
    ours, theirs = (
        (cv2.GaussianBlur(grey, (0, 0), 0.6) - cv2.blur(grey, (5, 5)))[inside] for grey in greys
    )
    cosine = float(ours @ theirs / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-6))
    score = scored(1 - cosine, ALIGNED_THRESHOLD, scale, lambda: same_frame(*greys, inside))
    colour, covered = warp_affine(sketches["colour"][first], matrix)
    if covered.any() and same_colours(colour[covered], sketches["colour"][second][covered]):
        return Link(first, second, bool(abs(matrix[1, 0]) > matrix[0, 0]), score)
    return None


def keypoint_links(
    sketches: np.ndarray,
    rows: np.ndarray,
    local_distance_scale: np.ndarray,
    features: np.ndarray | None,
    known: list[Link],
) -> list[Link]:
    """The pairs among `rows` that are cropped or tilted."""
    centres = sketches["colour"][rows, 2:14, 2:14].reshape(-1, 4, 3, 4, 3, 3)
    views = [(sketches["histogram"][rows].astype(np.float32), 4)]
    views += [(centres.mean((2, 4), np.float32).reshape(-1, 48), 2)]
    views += [] if features is None else [(features[rows], 2)]
    others = np.hstack([nearest(vectors - vectors.mean(0), count) for vectors, count in views])
    proposed = zip(rows.tolist(), rows[others].tolist(), strict=True)
    pairs = {(min(a, b), max(a, b)) for a, partners in proposed for b in partners if a != b}
    wanted = sorted(pairs - {(min(link[:2]), max(link[:2])) for link in known if link.is_copy})
    scales = dict(zip(rows.tolist(), local_distance_scale.tolist(), strict=True))

    def try_block(start: int) -> list[Link | None]:
        block = wanted[start : start + BLOCK]
        return [aligned_link(sketches, a, b, min(scales[a], scales[b])) for a, b in block]

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        blocks = pool.map(try_block, range(0, len(wanted), BLOCK))
        return [link for block in blocks for link in block if link]


def with_bursts_collapsed(rows: np.ndarray, links: list[Link], count: int) -> np.ndarray:
    """`rows`, with only the first image of each group that is large enough to hide others."""
    groups = connected(count, [link for link in links if link.is_copy])[rows]
    _, firsts, places, sizes = np.unique_all(groups)
    return rows[(sizes[places] <= NEIGHBOURS // 4) | (firsts[places] == np.arange(len(rows)))]


def links_between(sketches: np.ndarray, features: np.ndarray | None = None) -> list[Link]:
    """The pairs of copies, and the near misses. A network's `features` propose more pairs.

    A burst fills its frames' lists of neighbours. So once it is found, one frame stands for it,
    and the search is repeated.
    """
    links: list[Link] = []
    rows, count = np.arange(len(sketches)), len(sketches)
    while len(rows) > 1:
        found, scale = thumbnail_links(sketches, rows)
        links += found
        fewer = with_bursts_collapsed(rows, links, count)
        if len(fewer) == len(rows) and "points" in (sketches.dtype.names or ()):
            links += keypoint_links(sketches, rows, scale, features, links)
            fewer = with_bursts_collapsed(rows, links, count)
        if len(fewer) == len(rows):
            break
        rows = fewer
    return [link for link in links if link.score > 0]

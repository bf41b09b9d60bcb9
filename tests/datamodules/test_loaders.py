from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import photo_folder, random_dataset

from augment.registry import create
from datamodules import loaders
from datamodules.batch import Pass
from datamodules.loaders import Frame, ScoringLoader, Shard, TrainLoader
from datamodules.sources import folder
from datamodules.stores import ResidentImages, StreamedImages

DATA = random_dataset(300).train
STORE, LABELS = ResidentImages(DATA.images, torch.device("cpu")), torch.from_numpy(DATA.labels)
AUGMENT = {"train": [create("crop"), create("autoaugment")]}


def loader(walk, size, rank=0, world=1, epoch=0, transforms=AUGMENT):
    return TrainLoader(
        STORE, LABELS, [walk], transforms, size, Frame(), Shard(rank, world), 0, lambda: epoch
    )


@pytest.mark.parametrize("seed", range(25))
def test_any_split_is_shared_without_loss_or_change(seed, monkeypatch):
    """Whatever the sizes, the ranks' batches together are one process's batches."""
    monkeypatch.setattr(loaders, "BLOCK_PIXELS", 64 * 100)
    draws = np.random.default_rng(seed)
    world = int(draws.integers(2, 4))
    size, order = world * int(draws.integers(2, 9)), draws.permutation(300)
    labelled, unlabelled = order[: draws.integers(6, 150)], order[150 : draws.integers(156, 300)]
    walk = Pass(0, labelled, unlabelled, ("train", "train"))
    ranks = [list(loader(walk, size, rank, world)) for rank in range(world)]
    assert {len(batches) for batches in ranks} == {len(loader(walk, size, 0, world))}
    assert sorted(torch.cat([b.indices for r in ranks for b in r]).tolist()) == sorted(labelled)
    for parts in zip(*ranks, strict=True):
        assert sum(part.share for part in parts) == pytest.approx(1)
        for part in parts:
            assert min(len(part.labels), part.unlabelled.shape[1]) >= 2
            assert torch.equal(part.labels, LABELS[part.indices])


def test_the_device_count_changes_no_image():
    alone, *shared = (list(loader(Pass(), 30, *shard)) for shard in [(0, 1), (0, 2), (1, 2)])
    for whole, first, second in zip(alone, *shared, strict=True):
        assert torch.equal(whole.views, torch.cat([first.views, second.views], dim=1))


def test_a_single_left_over_image_joins_the_batch_before():
    batches = list(loader(Pass(labelled=np.arange(129)), 64))
    assert [(len(batch.labels), batch.full) for batch in batches] == [(64, True), (65, False)]


def test_unlabelled_samples_restart_after_a_short_batch():
    batches = loader(Pass(0, np.arange(50), np.arange(50, 75)), 10)
    assert [batch.unlabelled.shape[1] for batch in batches] == [10, 10, 5, 10, 10]


def test_unlabelled_samples_come_with_their_indices():
    for rank in (0, 1):
        walk = Pass(0, np.arange(50), np.arange(50, 75), ("plain",))
        for batch in loader(walk, 10, rank, world=2):
            assert torch.equal(batch.unlabelled[0], STORE.images[batch.unlabelled_indices])
            assert batch.unlabelled_indices.min() >= 50


def test_views_and_epochs_are_drawn_afresh():
    walk = Pass(views=("train", "train", "plain"))
    batch, later = next(iter(loader(walk, 64))), next(iter(loader(walk, 64, epoch=1)))
    assert not torch.equal(batch.views[0], batch.views[1])
    assert torch.equal(batch.views[2], STORE.images[batch.indices])
    assert not torch.equal(batch.indices, later.indices)


@pytest.mark.parametrize("world", [1, 2, 3])
def test_scoring_meets_each_sample_once(world):
    rows = np.arange(4101) % 300
    ranks = [
        ScoringLoader(STORE, LABELS, rows, Frame(), Shard(rank, world)) for rank in range(world)
    ]
    assert sorted(torch.cat([b.indices for r in ranks for b in r]).tolist()) == sorted(rows)


def test_streaming_workers_serve_pass_after_pass():
    """Also after a pass is abandoned, and when a whole chunk is unreadable."""
    files = folder.load(photo_folder("set", each=20), side=8, resident_gib=0).train.images
    Path("set", files.paths[59]).write_bytes(b"junk")
    store = StreamedImages(files, torch.device("cpu"), 1, {})
    next(store.blocks([np.arange(50)] * 9, substitute=True))
    requests = [np.array([7, 3]), np.array([59, 4]), np.array([59])]
    for substitute, expected in ((True, [[7, 3], [4, 4], [7]]), (False, [[7, 3], [4], []])):
        blocks = list(store.blocks(requests, substitute))
        assert [block.indices.tolist() for block in blocks] == expected
        assert np.array_equal(blocks[0].images.permute(0, 2, 3, 1), files.read(requests[0])[0])


@pytest.mark.parametrize(("limit", "steps"), [(2, 2), (0.5, 5), (1.0, 10)])
def test_a_limit_on_batches_holds_for_each_pass(limit, steps):
    limited = loader(Pass(), 30)
    limited.passes, limited.limit = [Pass(0), Pass(1)], limit
    assert [batch.network for batch in limited] == [0] * steps + [1] * steps
    assert len(limited) == 2 * steps


def test_scoring_batches_shrink_with_the_size_that_the_network_works_at():
    sizes = [
        ScoringLoader(STORE, LABELS, np.arange(300), Frame(), Shard(), input_size=side).size
        for side in (None, 64, 224)
    ]
    assert sizes == [2000, 62, 8]

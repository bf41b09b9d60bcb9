"""What must hold for every augmentation, and the draws of each policy."""

from collections import Counter

import numpy as np
import pytest
import torch
from torchvision import transforms

from augment import policies
from augment.ops import OPERATIONS, SKIP
from augment.registry import MIXERS, TRANSFORMS, create

rng = np.random.default_rng


def images_of(count, *shape):
    return torch.from_numpy(rng(0).integers(30, 220, (count, *shape), np.uint8))


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 8, 8), (3, 21, 50)])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_is_seeded_and_leaves_its_input(name, shape):
    images, transform = images_of(16, *shape), create(name)
    result = transform(images, rng(1))
    assert (result.shape, result.dtype) == (images.shape, torch.uint8)
    assert torch.equal(result, transform(images, rng(1)))
    assert torch.equal(images, images_of(16, *shape))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_copies_of_one_image_get_their_own_draws(name):
    """A policy applied to the batch as a whole would give one result."""
    result = create(name)(images_of(1, 3, 32, 32).repeat(200, 1, 1, 1), rng(0))
    has_magnitude = name not in ("flip", "invert", "equalize", "autocontrast")
    assert len(result.unique(dim=0)) >= (5 if has_magnitude else 2)
    blank = result.flatten(1).float().std(1) == 0
    assert blank.float().mean() <= (0.03 if name == "trivialaugment" else 0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", TRANSFORMS)
def test_gpu_gives_the_cpu_result(name):
    images = images_of(256, 3, 32, 32)
    on_cpu, on_gpu = create(name)(images, rng(0)), create(name)(images.cuda(), rng(0)).cpu()
    assert ((on_cpu.int() - on_gpu.int()).abs() > 2).float().mean() < 0.01


def choices_made(transform, monkeypatch, count=40_000):
    made = []

    def record(images, operations, choice, *_):
        made.append(choice)
        return images

    monkeypatch.setattr(policies, "apply_drawn", record)
    transform(torch.zeros(count, 1, 1, 1, dtype=torch.uint8), rng(0))
    return np.stack(made)


@pytest.mark.parametrize("policy", ["cifar10", "imagenet", "svhn"])
def test_autoaugment_follows_its_policy(policy, monkeypatch):
    made = choices_made(create("autoaugment", policy=policy), monkeypatch)
    table = transforms.AutoAugment(transforms.AutoAugmentPolicy(policy)).policies
    for slot in range(2):
        expected = Counter()
        for sub_policy in table:
            expected[sub_policy[slot][0].lower()] += sub_policy[slot][1] / 25
        for number, name in enumerate(OPERATIONS):
            assert (made[slot] == number).mean() == pytest.approx(
                expected[name.replace("_", "")], abs=0.008
            )


@pytest.mark.parametrize(("name", "slots"), [("randaugment", 2), ("trivialaugment", 1)])
def test_fourteen_operations_are_equally_likely(name, slots, monkeypatch):
    made = choices_made(create(name), monkeypatch)
    assert len(made) == slots
    assert np.bincount(made.ravel().astype(int) - SKIP) / made.size == pytest.approx(
        [1 / 14] * 14, abs=0.005
    )


def test_augmix_has_three_chains_of_one_to_three_operations(monkeypatch):
    made = choices_made(create("augmix"), monkeypatch)
    assert (made != SKIP).mean(1) == pytest.approx([1, 2 / 3, 1 / 3] * 3, abs=0.01)
    assert set(made.ravel()) == set(range(SKIP, 9))


def test_crop_takes_every_offset_of_an_eighth():
    image = torch.zeros(3000, 1, 28, 28, dtype=torch.uint8)
    image[..., 14, 14] = 255
    places = create("crop")(image, rng(0)).nonzero()[:, 2:].unique(dim=0)
    assert places.tolist() == [[y, x] for y in range(10, 19) for x in range(10, 19)]


def test_cutout_is_a_clipped_square_of_the_mean_colour():
    result = create("cutout", mean=(0.2, 0.4, 1.0))(torch.zeros(500, 3, 32, 32).byte(), rng(0))
    area = (result[:, 0] > 0).sum((1, 2))
    assert area.max() == 256 and 64 <= area.min() < 100
    assert result.amax((0, 2, 3)).tolist() == [51, 102, 255]


@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize("name", MIXERS)
def test_mixed_targets_equal_the_pixel_share(name, per_sample):
    # Image i is white in channel i alone, so a channel's mean is that image's share.
    images = (255 * torch.eye(6))[..., None, None].expand(6, 6, 9, 14).byte()
    for seed in range(30):
        plan = create(name, per_sample=per_sample).plan(6, images, rng(seed))
        mixed, targets = plan.apply(images, torch.eye(6))
        torch.testing.assert_close(targets, mixed.mean((2, 3)) / 255)
        assert sorted(plan.partner.tolist()) == list(range(6))


def test_cutmix_skips_half_of_the_batches_and_pairs_at_random():
    images, draws = images_of(8, 1, 32, 32), rng(0)
    plans = [create("cutmix").plan(8, images, draws) for _ in range(1000)]
    assert np.mean([plan.shape[0, 1:].eq(0).all() for plan in plans]) == pytest.approx(
        0.5, abs=0.05
    )
    assert {int(plan.partner[0]) for plan in plans} == set(range(8))

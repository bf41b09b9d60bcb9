"""Noise is tested by its transition counts."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import random_dataset

from datamodules import label_files, noise
from datamodules.errors import DataError

rng = np.random.default_rng


def shares(function, classes, count=50_000, **options):
    data = random_dataset(count, classes, side=1)
    given = function(data, rng(0), **options)
    assert np.array_equal(data.train.labels, np.arange(count) % classes)
    return noise.transition_counts(data.train.labels, given, classes) / (count / classes)


def test_symmetric_may_redraw_the_true_class():
    np.testing.assert_allclose(
        shares(noise.symmetric, 10, rate=0.5), 0.05 + 0.5 * np.eye(10), atol=0.02
    )


@pytest.mark.parametrize("rate", [0, 0.29, 0.5, 1])
def test_symmetric_without_the_true_class_is_exact(rate):
    matrix = shares(noise.symmetric, 10, 100, rate=rate, include_true_class=False)
    assert 1 - matrix.diagonal().mean() == pytest.approx(rate)


def test_cifar10_asymmetric_flips_each_label_once():
    expected = np.eye(10)
    for source, target in {9: 1, 2: 0, 4: 7, 3: 5, 5: 3}.items():
        expected[source, [source, target]] = 0.6, 0.4
    matrix = shares(noise.asymmetric, 10, rate=0.4)
    np.testing.assert_allclose(matrix, expected, atol=0.02)
    assert not matrix[expected == 0].any()


@pytest.mark.parametrize(
    ("function", "apple", "worm"),
    [
        (noise.asymmetric, {51}, {26}),
        (noise.asymmetric_blocks, {1}, {95}),
        (noise.asymmetric_siblings, {51, 53, 57, 83}, {26, 45, 77, 79}),
    ],
)
def test_the_three_cifar100_tasks(function, apple, worm):
    matrix = shares(function, 100, rate=0.4)
    assert matrix.diagonal().mean() == pytest.approx(0.6, abs=0.01)
    assert set(np.flatnonzero(matrix[0])) == apple | {0}
    assert set(np.flatnonzero(matrix[99])) == worm | {99}
    assert sorted(noise.CIFAR100_SUPERCLASSES.ravel()) == list(range(100))


def test_instance_noise_depends_on_the_image():
    data = random_dataset(8000, classes=10, side=16)
    data.train.images[:] = data.train.images[np.arange(8000) % 40]  # forty distinct images
    given = noise.instance(data, rng(0), 0.4)
    wrong = given != data.train.labels
    assert wrong.mean() == pytest.approx(0.4, abs=0.02)
    targets = [np.bincount(given[i::40][wrong[i::40]]) for i in range(40)]
    assert np.mean([counts.max() / counts.sum() for counts in targets]) > 0.7
    assert any(targets[i].argmax() != targets[i + 10].argmax() for i in range(10))


def test_matrix_and_map():
    matrix = [[0.7, 0.3, 0], [0, 1, 0], [0.2, 0.2, 0.6]]
    np.testing.assert_allclose(shares(noise.matrix, 3, 30_000, matrix=matrix), matrix, atol=0.02)
    mapped = shares(noise.matrix, 2, map={"c0": "c1"}, rate=0.25)
    np.testing.assert_allclose(mapped, [[0.75, 0.25], [0, 1]], atol=0.01)
    with pytest.raises(DataError, match="Row 1"):
        shares(noise.matrix, 2, matrix=[[1, 0], [0.5, 0.6]])


def test_human_labels_must_fit_the_data():
    data, path = random_dataset(8), Path("human.pt")
    torch.save({"clean_label": data.train.labels, "worse_label": np.ones(8, np.int64)}, path)
    assert label_files.human(data, rng(0), path, "worse_label").tolist() == [1] * 8
    torch.save({"clean_label": data.train.labels[::-1].copy(), "worse_label": np.ones(8)}, path)
    with pytest.raises(DataError):
        label_files.human(data, rng(0), path, "worse_label")
    torch.save(
        {"clean_label": data.train.labels[::-1].copy(), "worse_label": data.train.labels}, path
    )
    with pytest.raises(DataError, match="differ from the data's"):
        label_files.human(data, rng(0), path, "worse_label")


def test_coarse_human_labels_are_refused():
    data = random_dataset()
    names = "clean_label", "noisy_label", "noisy_coarse_label"
    torch.save(dict.fromkeys(names, data.train.labels), "human.pt")
    with pytest.raises(DataError, match="20 superclasses"):
        label_files.human(data, rng(0), Path("human.pt"), "noisy_coarse_label")


def test_human_labels_never_run_code():
    class Touch:
        def __reduce__(self):
            return Path.touch, (Path("touched"),)

    torch.save({"clean_label": Touch()}, "human.pt", pickle_module=pickle)
    with pytest.raises(DataError, match="holds more than"):
        label_files.human(random_dataset(), rng(0), Path("human.pt"), "worse_label")
    assert not Path("touched").exists()


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.json", json.dumps([3, 2, 1]), [3, 2, 1]),
        ("a.csv", "Index;Label\r\n2;c1\r\n\r\n0;c3\r\n1;c2\r\n", [3, 2, 1]),
        ("a.csv", "index,label\n0,c1\n1,3\n2,c2", "line 3.*Names and numbers cannot be mixed"),
        ("a.csv", "index,label\n1,3.0\n2,2.0\n3,1.0", [3, 2, 1]),
        ("a.json", '["c3", "c2", "c1"]', [3, 2, 1]),
        ("a.json", "[1, 2]", "list of 3"),
        ("a.json", "[1, 2, 4]", "entry 2.*seem to count from 1"),
        ("a.csv", "index,label\n0,1\n1,1\n", "no label for 1"),
        ("a.csv", "index,label\n0,1\n0,2\n", "line 3"),
    ],
)
def test_label_files(name, text, expected):
    data = random_dataset(3)
    Path(name).write_text(text)
    if isinstance(expected, str):
        with pytest.raises(DataError, match=expected):
            label_files.file(data, rng(0), Path(name))
    else:
        assert label_files.file(data, rng(0), Path(name)).tolist() == expected

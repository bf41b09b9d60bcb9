"""Buffers and features over two real processes."""

import shutil
from pathlib import Path

import pytest

import noisylab
from noisylab.testing.method import CHECKS, CheckFailed


@pytest.fixture(autouse=True)
def plugins(scratch):
    shutil.copy(Path(__file__).with_name("plugins.py"), "mine.py")


@pytest.mark.parametrize(
    ("method", "said"),
    [
        ("QueueOfLabels", "different whole numbers to one place in the buffer queue.indices"),
        ("QueueOfFeatures", "buffer queue.features, so it was averaged"),
    ],
)
def test_a_queue_without_a_rule_fails_the_check(method, said):
    with pytest.raises(CheckFailed, match=f"^ranks: .*{said}.*merge_rules"):
        noisylab.check_method(f"mine.py:{method}", skip=CHECKS.keys() - {"ranks"})


@pytest.mark.parametrize("method", ["WithRules", "NeighbourVotes"])
def test_a_method_that_says_how_its_state_merges_passes(method):
    assert noisylab.check_method(f"mine.py:{method}") == list(CHECKS)


def test_the_same_method_passes_on_frozen_features():
    assert noisylab.check_method("mine.py:NeighbourVotes", "model.frozen=true") == list(CHECKS)

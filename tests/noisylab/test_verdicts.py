"""The audit's verdicts on features whose true classes are known."""

import pytest

pytest.importorskip("pandas")

import numpy as np
import torch

from noisylab.audit import audit
from noisylab.errors import UserError


def clusters(sizes, rate=0.0, width=32, seed=0, distance=3):
    draws, classes = np.random.default_rng(seed), len(sizes)
    true = np.repeat(np.arange(classes), sizes)
    features = distance * np.eye(classes, width)[true] + draws.normal(size=(len(true), width))
    others = (true + draws.integers(1, classes, len(true))) % classes
    return features, np.where(draws.random(len(true)) < rate, others, true), true


@pytest.mark.parametrize("rate", [0, 0.2])
def test_small_classes_are_not_flagged_wholesale(rate):
    from sklearn.metrics import roc_auc_score

    features, given, true = clusters([500, 250, 100, 50], rate)
    table = audit(features, given)
    clean = table.sort_index()["clean_probability"].to_numpy()
    assert (clean[(true == 3) & (given == 3)] < 0.5).mean() < 0.2
    assert 1 - clean.mean() == pytest.approx((true != given).mean(), abs=0.04)
    assert rate == 0 or roc_auc_score(true == given, clean) > 0.98
    low, high = table.attrs["training_noise_interval"]
    assert low <= (true != given).mean() <= high and table.attrs["caution"] is None


def test_noise_in_one_class_alone_is_found():
    features, given, true = clusters([400] * 4, distance=5)
    given[:160] = 1
    table = audit(features, given).sort_index()
    assert (table["flagged"] != (given != true)).mean() < 0.01


def test_one_class_may_be_most_of_the_set():
    features, given, true = clusters([1900, 100], rate=0.05, distance=5)
    table = audit(features, given).sort_index()
    assert table.attrs["caution"] is None and (table["flagged"] != (given != true)).mean() < 0.01


def test_features_that_say_nothing_give_no_estimate():
    features, given, _ = clusters([200] * 3, distance=0)
    table = audit(features, given)
    assert "no better than chance" in table.attrs["caution"] and not table["flagged"].any()


def test_strays_that_resemble_each_other_are_off_topic():
    features, given, _ = clusters([100] * 3, distance=9)
    features[:15] = np.random.default_rng(1).normal(9 * np.eye(32)[20], size=(15, 32))
    table = audit(torch.tensor(features), given).sort_index()
    assert np.flatnonzero(table["issue"].str.contains("off_topic")).tolist() == list(range(15))


def test_a_group_is_judged_by_heads_that_saw_none_of_it():
    """Each patient has a feature of their own, by which a head could learn their wrong label."""
    features, given, _ = clusters([400] * 2, distance=8, width=110)
    patients = np.arange(800) // 8
    features += 9 * np.eye(110)[10 + patients]
    wrong = patients % 5 == 0
    names = np.array(["no", "yes"])[given ^ wrong]
    alone, grouped = (audit(features, names, groups=own).sort_index() for own in (None, patients))
    assert alone["flagged"][wrong].mean() < 0.25
    assert (grouped["flagged"] != wrong).mean() < 0.02
    assert grouped["suggested_label"][0] == "no"


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_draws_no_flags(seed):
    features, given, _ = clusters([600, 6], distance=4, width=200, seed=seed)
    table = audit(features, given)
    assert table["flagged"].sum() <= 2 and "chance" not in (table.attrs["caution"] or "")


def test_the_offset_and_scale_of_a_column_change_no_verdict():
    features, given, _ = clusters([100] * 3, rate=0.1, distance=4)
    draws = np.random.default_rng(1)
    moved = features * 10.0 ** draws.integers(-2, 5, 32) + draws.normal(0, 100, 32)
    plain, other = (audit(values, given).sort_index() for values in (features, moved))
    assert np.allclose(plain["clean_probability"], other["clean_probability"], atol=0.02)
    # Cosines depend on the origin, so what is off topic may differ, and such an image has no flag.
    stray = (plain["issue"] + other["issue"]).str.contains("off_topic")
    assert (plain["flagged"] == other["flagged"])[~stray].all()


@pytest.mark.parametrize("width", [20, 1e4])
def test_one_wide_column_raises_no_issue(width):
    features, given, _ = clusters([100] * 3, distance=6)
    features[:, -1] *= width
    assert (audit(features, given)["issue"] != "").mean() <= 0.01


def test_classes_that_look_the_same_are_named_and_not_flagged():
    features, _, true = clusters([300, 150, 150], distance=6)
    given = np.where((true == 0) & (np.arange(600) % 2 == 0), 3, true)
    given[-5:] = 1
    table = audit(features, given).sort_index()
    assert table.attrs["inseparable_classes"] == [["0", "3"]]
    assert np.flatnonzero(table["flagged"]).tolist() == list(range(595, 600))


@pytest.mark.parametrize("seed", range(8))
def test_the_advice_adds_no_wrong_labels(seed):
    draws = np.random.default_rng([seed, 1])
    sizes = np.geomspace(400, 400 / draws.uniform(1, 20), draws.integers(2, 12)).astype(int)
    rate, distance = draws.choice([0, 0.1, 0.3]), draws.uniform(1.5, 5)
    features, given, true = clusters(sizes, rate, seed=seed, distance=distance)
    suggested = audit(features, given).sort_index()["suggested_label"]
    assert (suggested != true).mean() <= max((given != true).mean(), 0.01)


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (np.ones((4, 2)), None, "need their labels"),
        (np.ones((4, 2)), [0, 1], "each of 4 rows"),
        (np.ones((2, 2)), ["a", None], "no value in row 1"),
        (np.ones((2, 2)), [1, 1], "two classes"),
        ([[1, np.nan], [1, 2]], [0, 1], "finite"),
        ([["a"], ["b"]], [0, 1], "array of numbers"),
    ],
)
def test_bad_features_are_named(features, labels, message):
    with pytest.raises(UserError, match=message):
        audit(features, labels)


def test_votes_and_features_together_beat_the_majority():
    features, _, true = clusters([300] * 4, distance=3.5)
    draws, rates = np.random.default_rng(1), [0.4, 0.25, 0.1]
    slips = (true[:, None] + draws.integers(1, 4, (1200, 3))) % 4
    votes = np.where(draws.random((1200, 3)) < rates, slips, true[:, None]).astype(float)
    votes[::3, 2] = np.nan
    table = audit(features, votes).sort_index()
    assert (table["suggested_label"] != true).mean() < (table["given_label"] != true).mean() / 3
    found = {line["annotator"]: line["estimated_error_rate"] for line in table.attrs["annotators"]}
    assert found == pytest.approx(dict(zip("012", rates, strict=True)), abs=0.03)

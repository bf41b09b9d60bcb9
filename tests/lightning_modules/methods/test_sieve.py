import numpy as np
import pytest
import torch
from helpers import rows_of, run

from lightning_modules.posterior import estimate_noise, mass_on, posterior

WHOLE = "data.subset=null", "trainer.max_epochs=40"
PAIRS = np.eye(5)
PAIRS[0, :2], PAIRS[2, 2:4] = (0.6, 0.4), (0.6, 0.4)
NOISES = {"none": np.eye(5), "symmetric": 0.1 + 0.5 * np.eye(5), "pairs": PAIRS}


@pytest.mark.parametrize("shares", [[1, 1, 1, 1, 1], [10, 6, 3, 2, 1]])
@pytest.mark.parametrize("noise", NOISES)
def test_the_noise_and_the_class_shares_are_recovered(noise, shares):
    """From predictions as a network gives them: of the noisy label, not of the true class."""
    draws, transition, shares = (
        torch.manual_seed(0),
        torch.tensor(NOISES[noise]).float(),
        torch.tensor(shares) / sum(shares),
    )
    true = torch.multinomial(shares, 20_000, True, generator=draws)
    given = torch.multinomial(transition[true], 1, generator=draws)[:, 0]
    evidence = 4 * (4 * torch.eye(5)[true] + torch.randn(20_000, 5, generator=draws))
    predictions, prior = (
        (evidence + shares.log()).softmax(1) @ transition,
        given.bincount() / 20_000,
    )
    for _ in range(5):
        calibrated, estimated, prior, _ = estimate_noise(predictions, given, prior)
    torch.testing.assert_close(estimated, transition, atol=0.06, rtol=0)
    torch.testing.assert_close(prior, shares, atol=0.03, rtol=0)
    wrong = 1 - mass_on(posterior(calibrated, given, estimated), given).mean()
    assert float(wrong) == pytest.approx(float((true != given).float().mean()), abs=0.02)


@pytest.mark.parametrize(
    ("noise", "least"), [("noise.kind=none", 97), ("noise.rate=0.5", 95), ("noise.rate=0.8", 88)]
)
def test_one_config_serves_every_rate(noise, least):
    result = run(*WHOLE, noise, config="sieve.yaml")
    assert result["last_acc"] > least
    assert result["estimated_noise_rate"] == pytest.approx(result["realised_noise_rate"], abs=0.03)
    assert len(rows_of("run/samples.csv")) == 1347 and len(rows_of("run/transition.csv")) == 10

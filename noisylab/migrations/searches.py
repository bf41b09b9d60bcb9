"""An old search, which stored only a hash of its settings and data."""

from collections.abc import Callable
from typing import Any

from datamodules.batch import generator
from datamodules.dataset import Dataset, Split
from noisylab.config.data_presets import DataSummary
from noisylab.config.loading import Settings, merged, nested
from noisylab.config.recipe import digest, recipe, result_keys
from noisylab.config.resolving import with_presets
from noisylab.config.schema import Config
from noisylab.data.holdout import halves_for_search, split_up
from noisylab.data.preparation import Prepared
from noisylab.migrations.data import hold_out_by_label, readings
from noisylab.migrations.presets import changed_presets

VERSION_BY_HASH_LENGTH = {8: 1, 10: 2}
# The hash covered these keys and the method's always, and any other only if it was not the default.
ALWAYS_HASHED = {
    *("seed", "augment", "trainer.max_epochs", "trainer.limit_train_batches"),
    *(f"data.{key}" for key in ("name", "batch_size", "subset", "test_subset", "holdout", "size")),
    *(f"data.{key}" for key in ("mean", "std", "resident_gib")),
    *(f"noise.{key}" for key in ("kind", "seed", "rate", "include_true_class", "variant")),
    *(f"noise.{key}" for key in ("matrix", "map")),
    *(f"model.{key}" for key in ("name", "pretrained", "stem", "final_norm", "input_size")),
    *(f"optimizer.{key}" for key in ("lr", "momentum", "weight_decay", "nesterov", "schedule")),
    "optimizer.drop_epoch",
}


def hashed_keys(config: Config) -> Settings:
    defaults = result_keys(Config().settings())
    return {
        key: value
        for key, value in recipe(config.settings()).items()
        if key in ALWAYS_HASHED or key.startswith("method.") or value != defaults[key]
    }


def migrated_search(
    attributes: dict[str, Any],
    settings: Settings,
    share: float,
    summarise: Callable[[Config, Dataset], DataSummary],
) -> tuple[Config, Prepared, tuple[Split, Split]] | None:
    """The config, the data and its two halves; or None if `settings` ask for another search.

    `attributes` are those of the search's Optuna study.
    """
    if (stored_hash := attributes.get("identity")) is None:
        return None
    version = VERSION_BY_HASH_LENGTH[len(stored_hash)]
    # With `data.mirror`, the keys show whether the command's config has a flip to give.
    keys = result_keys(with_presets(merged(settings, {"data": {"mirror": True}})).settings())
    keys["augment"] = keys["augment"] if "augment" in settings else []
    pinned = merged(nested(changed_presets(version, keys)), settings)
    provisional = with_presets(pinned)
    for data in readings(version, provisional, split_up if version > 1 else hold_out_by_label):
        config = with_presets(pinned, summarise(provisional, data.dataset))
        config._chosen = settings
        if digest([hashed_keys(config), data.fingerprints, share], len(stored_hash)) == stored_hash:
            break
    else:
        return None
    if version > 1:
        return config, data, halves_for_search(config, data.dataset, 1 - share)
    return config, data, data.dataset.train.hold_out(1 - share, generator(config.seed, 0, "search"))

"""The settings of an audit: the probe's, on the data that a path or a run names."""

from pathlib import Path

from noisylab.config.frozen import GPU_SIDE
from noisylab.config.loading import SHIPPED, Settings, flattened, merged, nested, read_config

DATA_KEYS = ("data.", "noise.")
# These follow the network that judges, not the one that a run trained.
OF_THE_NETWORK = ("data.size", "data.mean", "data.std", "data.batch_size")
# An audit of a run judges that run's samples, so no other key for the data can have an effect.
FOR_A_RUN = (*OF_THE_NETWORK, *(f"data.{key}" for key in ("root", "fit", "resident_gib")))
FOR_A_RUN += "data.workers", "data.max_skipped", "noise.path"
# All other overrides belong to the training: with fine-tuning, to that and not to the probe.
SHARED_KEYS = ("data.", "noise.", "model.", "seed", "accelerate", "trainer.accelerator")


def only(settings: Settings, prefixes: tuple[str, ...], but: tuple[str, ...] = ()) -> Settings:
    keys = flattened(settings).items()
    return nested({k: v for k, v in keys if k.startswith(prefixes) and not k.startswith(but)})


def probe_settings() -> Settings:
    quiet = {"name": "audit", "wandb.mode": "disabled"}
    return merged(read_config(SHIPPED / "probe.yaml"), nested(quiet))


def data_at(path: Path) -> Settings:
    kind = "arrays" if path.suffix.lower() == ".npz" else "folder"
    return nested({"data.name": kind, "data.root": str(path)})


def with_more_pixels(settings: Settings) -> Settings:
    """For a GPU, where they cost little. A user's own size or network stays as it is."""
    keys = flattened(settings)
    if keys.keys() & {"data.size", "model.input_size", "model.name"}:
        return settings
    key = "data.size" if keys["data.name"] == "folder" else "model.input_size"
    return merged(settings, nested({key: GPU_SIDE}))


def data_of_run(saved: Settings) -> Settings:
    return only(saved, DATA_KEYS, but=OF_THE_NETWORK)

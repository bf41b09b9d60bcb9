"""Opening a W&B run: online only with a login, and with no path unless the user asks."""

import logging
import os
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from noisylab.config.data_presets import preset_of
from noisylab.config.loading import Settings
from noisylab.config.schema import Config

log = logging.getLogger(__name__)
# W&B would wait for a lost network for ever. What it has not sent stays on disk for `wandb sync`.
FINISH_SECONDS = 120
# These are also logged as `SETTING/name`, since a W&B panel shows every run that has its key.
BY_SETTING = (
    *("best_acc", "last_acc", "test_acc", "val_acc", "loss", "memorised", "corrected"),
    *("selection_auroc", "estimated_noise_rate"),
)


def wandb_settings() -> Any:
    """What `wandb login`, `wandb offline` and the environment have set. No network is used."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    from wandb.sdk import wandb_setup

    return wandb_setup.singleton().settings


def logged_in() -> bool:
    host = wandb_settings().base_url
    from wandb.sdk.lib.wbauth import authenticate_session

    quiet = {"prompt": False, "verify": False, "update_session": False}
    return authenticate_session(host=host, source="noisylab", **quiet) is not None  # type: ignore[arg-type]


def mode_of(config: Config) -> str:
    if config.wandb.mode == "auto" and find_spec("wandb") is None:
        return "disabled"
    mode = wandb_settings().mode if config.wandb.mode == "auto" else config.wandb.mode
    if mode == "disabled":
        return mode
    return "online" if mode in ("online", "run", "shared") and logged_in() else "offline"


def setting_of(settings: Settings, data_fingerprint: str) -> str:
    """Names the data and the noise, such as `cifar10_symmetric_50`."""
    data, noise = settings["data"]["name"], settings["noise"]
    fingerprint = [data_fingerprint[:6]] if preset_of(data).summary is None else []
    rate = [] if noise["rate"] is None else [f"{100 * noise['rate']:g}"]
    # A plug-in is named without the path of its file.
    words = (
        data.rpartition(":")[2],
        *fingerprint,
        noise["kind"].rpartition(":")[2],
        noise["variant"],
        *rate,
    )
    return re.sub(r"\W+", "_", " ".join(filter(None, words)))


def open_run(config: Config, mode: str, folder: Path, /, **options: Any) -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    private = not config.wandb.share_data
    return wandb.init(
        project=config.wandb.project,
        entity=config.wandb.entity,
        tags=config.wandb.tags,
        dir=folder.resolve(),
        mode="online" if mode == "online" else "offline",
        reinit="create_new",
        # The command line, the terminal's output and the machine's details all hold paths.
        settings=wandb.Settings(
            silent=True,
            console="off",
            init_timeout=30,
            finish_timeout=FINISH_SECONDS,
            x_disable_meta=private,
            x_disable_machine_info=private,
            disable_git=private,
            disable_code=True,
            save_code=False,
        ),
        **options,
    )


def log_table(config: Config, folder: Path, header: Sequence[str], rows: list[list[Any]]) -> None:
    """A grid's finished table, as a separate run."""
    try:
        if (mode := mode_of(config)) == "disabled":
            return
        import wandb

        # A note can quote an error, and an error a path.
        shown = [n for n, name in enumerate(header) if name != "notes" or config.wandb.share_data]
        table = wandb.Table([header[n] for n in shown], [[row[n] for n in shown] for row in rows])
        with open_run(config, mode, folder, name=f"{config.name} | table", job_type="table") as run:
            run.log({"table": table})
    except Exception as error:  # The report is already written, so the grid has succeeded.
        log.warning("W&B did not take the table (%s).", error)

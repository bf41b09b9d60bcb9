"""A run's folder: its files, its lock, and whether a run may continue in it."""

import csv
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from noisylab.config.loading import Settings, flattened, merged, nested, to_yaml
from noisylab.config.resolving import differences, recipe
from noisylab.config.schema import Config
from noisylab.errors import UserError
from noisylab.files import read_json, write_json, write_text

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
IDENTITY, CONFIG, RESULT, METRICS = "run.json", "config.yaml", "result.json", "metrics.csv"
LABELS, SAMPLES, SKIPPED, LOG = "labels.csv", "samples.csv", "skipped.csv", "train.log"
CHECKPOINT, MODEL = "checkpoints/last.ckpt", "checkpoints/model.pt"
TRANSITION = "transition.csv"
WRITTEN = (TRANSITION, CONFIG, RESULT, METRICS, LABELS, SAMPLES, SKIPPED, CHECKPOINT, MODEL)
# Presets derive these from the run's length, which may grow; what has been trained must not move.
FIXED_AT_START = ("method.warmup_epochs", "optimizer.drop_epoch")


def check_version(content: Any, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by noisylab.")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}; upgrade noisylab to read it.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when its process dies, so none is ever stale."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another process is working in {folder}.") from None
    try:
        yield
    finally:
        lock.release()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def versioned(self, name: str) -> dict[str, Any] | None:
        if not (self / name).is_file():
            return None
        content = read_json(self / name)
        check_version(content, self / name)
        return content

    def settings(self) -> Settings | None:
        """The resolved config of the run that lives here."""
        if not ((self / IDENTITY).is_file() and (self / CONFIG).is_file()):
            return None
        try:
            # libyaml, since a report reads thousands of these.
            return dict(yaml.load((self / CONFIG).read_bytes(), yaml.CSafeLoader))
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise UserError(f"{self / CONFIG} is damaged: {error}") from error

    def finished(self, epochs: int) -> dict[str, Any] | None:
        result = self.versioned(RESULT)
        return result if result and result["epochs"] >= epochs else None

    def accuracies(self) -> list[float]:
        """Test accuracy by epoch, so far."""
        if not (self / METRICS).is_file():
            return []
        with (self / METRICS).open(encoding="utf-8-sig") as file:
            try:
                return [float(row["test_acc"]) for row in csv.DictReader(file) if "test_acc" in row]
            except (ValueError, TypeError, csv.Error) as error:
                raise UserError(f"{self / METRICS} is damaged: {error}") from error

    def continued(self, settings: Settings) -> Settings:
        """The user's settings, with what the run here fixed when it started."""
        saved = flattened(self.settings() or {})
        if not saved or saved["method.name"] != flattened(settings).get("method.name", "standard"):
            return settings
        return merged(nested({key: saved[key] for key in FIXED_AT_START if key in saved}), settings)

    def changes(self, config: Config) -> dict[str, tuple[Any, Any]]:
        """What stops `config` from being the run that lives here."""
        saved = self.settings()
        changed = differences(recipe(saved), recipe(config.settings())) if saved else {}
        before, after = changed.get("trainer.max_epochs", (0, 0))
        if after > before:
            del changed["trainer.max_epochs"]
        return changed

    def check(self, config: Config, fingerprints: dict[str, str]) -> None:
        identity = self.versioned(IDENTITY)
        if identity is None:
            # Looked for again, since another rank may have claimed the folder meanwhile.
            if any((self / name).exists() for name in WRITTEN) and not (self / IDENTITY).exists():
                raise UserError(
                    f"{self.path} holds files of something else; choose another output_dir."
                )
            return
        if changed := self.changes(config):
            lines = "".join(
                f"\n  {key}: {old} there, {new} here" for key, (old, new) in changed.items()
            )
            raise UserError(
                f"{self.path} holds a run with other settings:{lines}\nChoose another output_dir."
            )
        for key, value in fingerprints.items():
            if identity[key] != value:
                raise UserError(
                    f"The {key.removesuffix('_fingerprint')} changed since the run in {self.path} "
                    "started. Restore them, or choose another output_dir."
                )

    def claim(self, config: Config, fingerprints: dict[str, str]) -> str:
        """Record that the folder is this run's, and return the run's id."""
        if saved := self.settings():
            explain_changes(saved, config)
        identity = self.versioned(IDENTITY)
        if identity is None:
            identity = {"format_version": FORMAT_VERSION, "id": secrets.token_hex(6)} | fingerprints
            write_json(self / IDENTITY, identity)
        write_text(self / CONFIG, to_yaml(config.settings()))
        return str(identity["id"])


def explain_changes(saved: Settings, config: Config) -> None:
    effects = {
        "step": f"The learning rate still drops at epoch {config.optimizer.drop_epoch}.",
        "constant": "The learning rate stays constant.",
        "cosine": "The cosine stretches to the new length, so the learning rate rises again.",
    }
    for key, (old, new) in differences(flattened(saved), flattened(config.settings())).items():
        longer = key == "trainer.max_epochs"
        effect = effects[config.optimizer.schedule] if longer else "The schedule is unchanged."
        log.info("%s was %s and is now %s. %s", key, old, new, effect)

"""A run's folder: its files, its lock, and whether a run may continue in it."""

import csv
import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lightning_modules.registry import DEFAULT_METHOD
from noisylab.config.loading import Settings, flattened, found_from, merged, nested, with_paths
from noisylab.config.recipe import differences, recipe
from noisylab.config.schema import Config
from noisylab.config.yaml_text import to_yaml
from noisylab.errors import UserError
from noisylab.output.files import read_json, write_json, write_text
from noisylab.output.formats import (
    CHECKPOINT,
    CONFIG,
    FORMAT_VERSION,
    IDENTITY,
    LABELS,
    METRICS,
    MODEL,
    RESULT,
    SAMPLES,
    SKIPPED,
    TRANSITION,
    check_version,
)

log = logging.getLogger(__name__)
WRITTEN = (TRANSITION, CONFIG, RESULT, METRICS, LABELS, SAMPLES, SKIPPED, CHECKPOINT, MODEL)
# Presets derive these from the run's length, which may grow; what has been trained must not move.
FIXED_AT_START = ("method.warmup_epochs", "optimizer.drop_epoch")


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
            return {"version": 1} | yaml.load((self / CONFIG).read_bytes(), yaml.CSafeLoader)
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise UserError(f"{self / CONFIG} is damaged: {error}") from error

    def finished(self, epochs: int) -> dict[str, Any] | None:
        result = self.versioned(RESULT)
        return (
            result
            if result and (result["epochs"] >= epochs or result.get("stopped_early"))
            else None
        )

    def curves(self, names: Sequence[str]) -> dict[str, list[float]]:
        """Those of the named metrics that every epoch so far has."""
        if not (self / METRICS).is_file():
            return {}
        with (self / METRICS).open(encoding="utf-8-sig") as file:
            try:
                columns = {
                    own[0]: own[1:] for own in zip(*filter(None, csv.reader(file)), strict=True)
                }
                return {n: list(map(float, columns[n])) for n in names if all(columns.get(n, [""]))}
            except (ValueError, csv.Error) as error:
                raise UserError(f"{self / METRICS} is damaged: {error}") from error

    def continued(self, settings: Settings) -> Settings:
        """The user's settings, with what the run here fixed when it started."""
        saved, wanted = flattened(self.settings() or {}), flattened(settings)
        if not saved:
            return settings
        same_method = saved["method.name"] == wanted.get("method.name", DEFAULT_METHOD)
        same_schedule = wanted.get("optimizer.schedule") in (None, saved["optimizer.schedule"])
        fixed = ("version", *FIXED_AT_START) if same_method and same_schedule else ("version",)
        return merged(nested({key: saved[key] for key in fixed if key in saved}), settings)

    def with_data_found(self, saved: Settings) -> Settings:
        """Saved settings whose paths lead to the data from here, even if both have been moved."""
        parents = self.path.resolve().parents

        def moved(path: Path) -> Path:
            tails = (Path(*path.parts[n:]) for n in range(1, len(path.parts)))
            places = (parent / tail for tail in tails for parent in parents)
            return path if path.exists() else next((own for own in places if own.exists()), path)

        # The fingerprints refuse any other data that happens to lie there.
        return with_paths(found_from(parents, saved), moved)

    def precision_on(self, accelerator: str) -> str | None:
        """The precision that the run here has trained in, if that was on such a device."""
        if (identity := self.versioned(IDENTITY)) is None:
            return None
        # Version 1 recorded none, and on a CPU chose float32 unless it was told otherwise.
        told = flattened(self.settings() or {}).get("trainer.precision")
        return identity.get("precision", {"cpu": told or "32-true"}).get(accelerator)

    def edited_code(self, code: dict[str, str]) -> list[str]:
        """Which of the methods and plug-ins in `code` differ from those that the run here used."""
        used = (self.versioned(IDENTITY) or {}).get("code", {})
        return [name for name in code if used.get(name, code[name]) != code[name]]

    def wait_until_unedited(self, code: dict[str, str]) -> None:
        """For the ranks that must not read the old run while the first one sets it aside."""
        deadline = time.monotonic() + 600
        while time.monotonic() < deadline:
            with suppress(FileNotFoundError):
                if not self.edited_code(code):
                    return
            time.sleep(0.1)
        raise UserError(f"The first process did not restart the run in {self.path}.")

    def set_aside(self) -> Path:
        """Move the folder to a name of its own, where reports leave it out."""
        with locked(self.path):
            self.update_identity(superseded=True)
        names = (f"{self.path.resolve().name}.old{number}" for number in count(1))
        free = next(
            path for name in names if not (path := self.path.resolve().with_name(name)).exists()
        )
        return self.path.resolve().rename(free)

    def update_identity(self, **fields: Any) -> None:
        write_json(self / IDENTITY, (self.versioned(IDENTITY) or {}) | fields)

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

    def claim(self, config: Config, fingerprints: dict[str, str], **record: Any) -> str:
        """Record that the folder is this run's, and what it runs with. Returns the run's id."""
        if saved := self.settings():
            explain_changes(saved, config)
        new = {"format_version": FORMAT_VERSION, "id": secrets.token_hex(6)} | fingerprints
        identity = (self.versioned(IDENTITY) or new) | record
        write_json(self / IDENTITY, identity)
        # With whole paths, so that the run can be audited or repeated from any other folder.
        write_text(self / CONFIG, to_yaml(with_paths(config.settings(), Path.absolute)))
        return str(identity["id"])


def explain_changes(saved: Settings, config: Config) -> None:
    effects = {
        "step": f"The learning rate still drops at epoch {config.optimizer.drop_epoch}.",
        "linear": "The decay stretches to the new length, so the learning rate rises again.",
        "constant": "The learning rate stays constant.",
        "cosine": "The cosine stretches to the new length, so the learning rate rises again.",
    }
    before, now = (flattened(with_paths(own, Path.absolute)) for own in (saved, config.settings()))
    now = {key: value for key, value in now.items() if key in before}
    for key, (old, new) in differences(before, now).items():
        longer = key == "trainer.max_epochs"
        effect = effects[config.optimizer.schedule] if longer else "The schedule is unchanged."
        log.info("%s was %s and is now %s. %s", key, old, new, effect)

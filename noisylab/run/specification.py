"""A run's specification on disk: its complete config, its manifest, and the record beside them.

It is resolved once, when the run begins, and only read from then on. Nothing here imports torch.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from noisylab.config.loading import Settings, found_from, merged, with_paths
from noisylab.config.recipe import digest, result_keys
from noisylab.config.schema import Config
from noisylab.config.yaml_text import to_yaml
from noisylab.errors import UserError
from noisylab.migrations.runs import upgraded_result, upgraded_run
from noisylab.output.files import write_json, write_text
from noisylab.output.formats import CONFIG, FORMAT_VERSION, IDENTITY, MANIFEST, RESULT
from noisylab.run.folder import RunFolder


@cache
def schema_defaults() -> Settings:
    return Config().settings()


def chosen_in(settings: Settings) -> Settings:
    """Of what a user set, the keys that can change the result, as JSON gives them back."""
    return json.loads(json.dumps(result_keys(settings), default=str))


@dataclass(frozen=True)
class Specification:
    """docs/architecture.md lists the fields of `record`, which is stored as `record_file`."""

    folder: RunFolder
    settings: Settings
    record: dict[str, Any]
    record_file: str = IDENTITY

    @classmethod
    def read(cls, folder: RunFolder, record_file: str = IDENTITY) -> "Specification | None":
        if not ((record := folder.versioned(record_file)) and (folder / CONFIG).is_file()):
            return None
        try:
            # libyaml, since a report reads thousands of these.
            saved = yaml.load((folder / CONFIG).read_bytes(), yaml.CSafeLoader)
            if record["format_version"] < FORMAT_VERSION:
                record, settings = upgraded_run(record, saved, schema_defaults(), folder.path)
                return cls(folder, settings, record, record_file)
            settings = merged(schema_defaults(), saved)
        except (yaml.YAMLError, TypeError, ValueError, KeyError, AttributeError) as error:
            raise UserError(f"{folder / CONFIG} is damaged: {error}") from error
        if record.get("config_fingerprint") != digest(result_keys(saved)):
            # Someone has edited the file, so none of its values can pass for a preset.
            record["chosen"] = result_keys(settings)
        return cls(folder, settings, record, record_file)

    def write(self, manifest: dict[str, Any] | None = None) -> None:
        """The config comes last, since a new folder counts as begun once it has one."""
        if manifest is not None:
            content = {"format_version": FORMAT_VERSION} | manifest
            write_text(self.folder / MANIFEST, json.dumps(content, separators=(",", ":")))
        stamp = {
            "format_version": FORMAT_VERSION,
            "config_fingerprint": digest(result_keys(self.settings)),
        }
        write_json(self.folder / self.record_file, self.record | stamp)
        # With whole paths, so that the run can be audited or repeated from any other folder.
        write_text(self.folder / CONFIG, to_yaml(with_paths(self.settings, Path.absolute)))

    def amend(self, **fields: Any) -> None:
        """Add to the stored record, and leave its format as it is."""
        stored = self.folder.versioned(self.record_file) or {}
        write_json(self.folder / self.record_file, stored | fields)
        self.record.update(fields)

    def result(self, epochs: int | None = None) -> dict[str, Any] | None:
        """The run's result, if it has finished `epochs` epochs or, by default, its own number."""
        if (stored := self.folder.versioned(RESULT)) is None:
            return None
        result = upgraded_result(stored, self.settings)
        wanted = epochs or self.settings["trainer"]["max_epochs"]
        return result if result["epochs"] >= wanted or result["stopped_early"] else None

    def with_data_found(self) -> Settings:
        """The settings with paths that lead to the data from here, even if both have been moved."""
        parents = self.folder.path.resolve().parents

        def moved(path: Path) -> Path:
            tails = (Path(*path.parts[n:]) for n in range(1, len(path.parts)))
            places = (parent / tail for tail in tails for parent in parents)
            return path if path.exists() else next(filter(Path.exists, places), path)

        # The manifest refuses any other data that happens to lie there.
        return with_paths(found_from(parents, self.settings), moved)

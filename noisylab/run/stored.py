"""Going on from a stored specification, if the command and the user's files still fit it."""

import logging
from functools import cached_property

from datamodules.errors import DataError
from datamodules.manifest import DataChanged, Manifest
from noisylab import plugins
from noisylab.config.data_presets import DataSummary
from noisylab.config.loading import Settings
from noisylab.config.schema import Config
from noisylab.data.preparation import Prepared, no_hold_out, prepared_from
from noisylab.data.source import load_source
from noisylab.data.stored import has_files, input_stamps, only_adds_images, restore
from noisylab.errors import UserError
from noisylab.migrations.data import migrated_data
from noisylab.models.weights import weights_fingerprint, weights_path
from noisylab.output.formats import FORMAT_VERSION, MANIFEST
from noisylab.run.comparison import LENGTH, changed_settings, continued_config, is_longer
from noisylab.run.resolution import Run, published_summary, summary_of
from noisylab.run.specification import Specification

log = logging.getLogger(__name__)


class OtherRun(UserError):
    """The folder holds another experiment than the command asks for."""


class StoredRun:
    """A specification, read under the `settings` of a command, which say where the files lie."""

    def __init__(self, specification: Specification, settings: Settings) -> None:
        self.specification, self.settings = specification, settings
        self.folder, self.record = specification.folder, specification.record

    @cached_property
    def config(self) -> Config:
        """It imports the code that the folder names, so compare the settings first."""
        return continued_config(self.specification, self.settings)

    @cached_property
    def manifest(self) -> Manifest | None:
        """None if the migrations have to read the data."""
        if self.record["format_version"] < FORMAT_VERSION:
            return None
        if (manifest := self.folder.versioned(MANIFEST)) is None:
            raise UserError(f"{self.folder / MANIFEST} is missing.")
        return manifest

    @cached_property
    def data(self) -> Prepared:
        try:
            if self.manifest is None:
                return migrated_data(self.config, self.record, self.folder.path)
            return restore(self.config, self.manifest)
        except DataChanged as change:
            raise self.changed("data", str(change)) from change

    def changed(self, what: str, detail: str = "") -> OtherRun:
        return OtherRun(
            f"The {what} changed since the run in {self.folder.path} started. Restore them, or "
            f"choose another output_dir.\n{detail}".strip()
        )

    def summary(self) -> DataSummary:
        if stored := self.record.get("data_summary"):
            return DataSummary(*stored)
        return published_summary(self.config) or summary_of(self.config, self.data.dataset)

    def check_weights(self, config: Config) -> None:
        path = weights_path(config.model)
        # A checkpoint holds all that the file gave.
        if path and not path.exists() and self.folder.checkpoint:
            moved = weights_path(config.model.model_validate(self.specification.settings["model"]))
            if moved and moved.name == path.name:
                return
        if weights_fingerprint(config.model) != self.record.get("weights_fingerprint"):
            raise self.changed("weights (model.weights)")

    def check_inputs(self, config: Config, is_resuming: bool) -> None:
        """The manifest says what to train on, and this tells whether the user still means that.

        A named run that `is_resuming` needs only its own images, with the labels that they had.
        """
        if self.manifest is None:
            return
        stamps = input_stamps(config, self.manifest)
        differing = {key for key in stamps if stamps[key] != self.manifest["inputs"].get(key)}
        # A plug-in's noise may come from files that no stamp covers.
        if not differing and not plugins.is_plugin(config.noise.kind):
            return
        may_go_on = is_resuming and has_files(config) and differing == {"files"}
        try:
            source = load_source(config)
            now = prepared_from(config, source, hold_out=no_hold_out).fingerprints
        except DataError as error:
            if may_go_on:
                log.warning("The run goes on from its manifest, although: %s", error)
                return
            raise self.changed("data", str(error)) from error
        changed = [key for key in now if now[key] != self.record[key]]
        if not changed:
            return
        if not (may_go_on and only_adds_images(source, self.manifest)):
            raise self.changed(changed[0].removesuffix("_fingerprint"))
        log.warning("The run goes on without the images that were added since it began.")

    def run(self, named: bool) -> Run:
        """Raises `OtherRun`. A run whose folder the command has `named` may grow longer."""
        changes = changed_settings(self.specification, self.settings, self.summary)
        epochs = changes.pop(LENGTH)[1] if named and is_longer(changes) else None
        if changes:
            lines = (f"\n  {key}: {old} there, {new} here" for key, (old, new) in changes.items())
            raise OtherRun(
                f"{self.folder.path} holds a run with other settings:{''.join(lines)}\n"
                "Choose another output_dir."
            )
        config = continued_config(self.specification, self.settings, epochs)
        config._summary = self.summary()
        config.output_dir = config.output_dir or self.folder.path.as_posix()
        self.check_weights(config)
        self.check_inputs(config, named and not self.specification.result())
        return Run(
            config, self.data, self.folder, self.specification, self.specification.record_file
        )

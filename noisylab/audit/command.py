"""`noisylab audit`: from a path to a model, the findings, and the page to review them on."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from datamodules.copies.groups import Pictures
from datamodules.discovery.listing import NoClasses
from noisylab.audit.findings import Findings
from noisylab.audit.finetune import finetuned_if_better
from noisylab.audit.probing import judge_features
from noisylab.audit.quality import quality_of
from noisylab.audit.review import write_review
from noisylab.audit.reviewed import marks_in
from noisylab.audit.summary import show, summary_of
from noisylab.audit.trained import judge_by_run
from noisylab.audit.unlabelled import without_classes
from noisylab.config.audit import (
    DATA_KEYS,
    FOR_A_RUN,
    SHARED_KEYS,
    data_at,
    data_of_run,
    only,
    probe_settings,
    with_more_pixels,
)
from noisylab.config.loading import Settings, flattened, merged
from noisylab.config.recipe import folder_hash, result_keys
from noisylab.config.resolving import resolve, validated
from noisylab.config.schema import Config
from noisylab.data.description import describe
from noisylab.data.preparation import Prepared
from noisylab.data.stored import manifest_for, restore
from noisylab.errors import UserError
from noisylab.models import TrainedModel
from noisylab.output.console import quieten_libraries
from noisylab.output.files import replace_file, write_csv, write_json
from noisylab.output.formats import (
    FORMAT_VERSION,
    IDENTITY,
    ISSUES,
    MODEL,
    PREVIOUS_MODEL,
    REVIEW,
    SKIPPED,
    SUMMARY,
)
from noisylab.plugins import refuse_untrusted
from noisylab.run.code import plugins_in
from noisylab.run.devices import device_of
from noisylab.run.features.stage import FeatureStage, feature_matrix
from noisylab.run.folder import RUNS, RunFolder, locked
from noisylab.run.resolution import load_run, resolved_on
from noisylab.run.specification import Specification
from noisylab.run.stored import StoredRun

log = logging.getLogger(__name__)


def claim(folder: Path) -> None:
    """An audit replaces an earlier audit's files, and no one else's."""
    taken = any((folder / name).exists() for name in (ISSUES, REVIEW, SKIPPED, MODEL))
    if (folder / IDENTITY).exists() or (taken and not (folder / SUMMARY).exists()):
        raise UserError(f"{folder} holds files of something else; choose another output_dir.")


def by_probe(
    config: Config, data: Prepared, folder: Path, finetuning: Settings | None
) -> tuple[Findings, TrainedModel]:
    """With the settings of a `finetuning`, the model is the fine-tuned one if that is better."""
    if not config.model.frozen:
        raise UserError(
            "An audit judges by the probe. Add --method finetune to train a method too."
        )
    describe(config, data)
    stage = FeatureStage.extracted(config, data)
    dataset, features = stage.data.dataset, stage.features.parts.values()
    pictures = Pictures(dataset, list(dataset.parts.values()))
    copies = pictures.copies(np.vstack([feature_matrix(split) for split in features]))
    quality = quality_of(pictures.measures(), list(map(len, features)))
    verdicts, method, means = judge_features(stage, copies)
    findings = Findings(dataset, verdicts, copies, quality, marks_in(config, dataset))
    if finetuning is not None and (
        tuned := finetuned_if_better(stage, copies, findings, finetuning, folder)
    ):
        return findings, tuned
    model = stage.model_of(method.deployed)
    model.means = means
    return findings, model


def by_run(run: RunFolder, config: Config, data: Prepared) -> Findings | None:
    skipped = dict(data.dataset.skipped)
    if (verdicts := judge_by_run(run, data, device_of(config), skipped)) is None:
        log.info("This run did not judge every label, so a pretrained network does.")
        return None
    describe(config, data)
    dataset = replace(data.dataset, skipped=skipped)
    pictures = Pictures(dataset, splits := [part.split for part in verdicts.parts])
    quality = quality_of(pictures.measures(), list(map(len, splits)))
    return Findings(dataset, verdicts, pictures.copies(), quality, marks_in(config, dataset))


def details_of(config: Config, data: Prepared) -> dict[str, str | None]:
    return {"judge": config.method.name, "model": config.model.name, **data.fingerprints}


def write_audit(
    findings: Findings, model: TrainedModel | None, details: dict[str, str | None], folder: Path
) -> None:
    # The old model goes first, so that a stop at any moment never leaves it beside new findings.
    if (folder / MODEL).exists():
        replace_file(folder / MODEL, folder / PREVIOUS_MODEL)
    summary, table, dataset = summary_of(findings), findings.table(), findings.dataset
    write_json(folder / SUMMARY, {"format_version": FORMAT_VERSION} | details | summary)
    cells = table.astype(object).where(table.notna(), None).itertuples(index=False)
    write_csv(folder / ISSUES, list(table.columns), cells)
    write_csv(folder / SKIPPED, ("path", "reason"), (dataset.skipped | dataset.ignored).items())
    write_review(findings, summary, folder)
    if model is not None:
        model.save(folder / MODEL)
        (folder / PREVIOUS_MODEL).unlink(missing_ok=True)
    show(findings, summary)
    log.info("Review the suspects in %s; all verdicts are in %s.", folder / REVIEW, ISSUES)


def stored_run(specification: Specification, overrides: Settings) -> StoredRun:
    """A finished run, to be read on one device from wherever its data now lies."""
    if not specification.result():
        raise UserError(f"The run in {specification.folder.path} has not finished.")
    for key in flattened(only(overrides, DATA_KEYS, but=FOR_A_RUN)):
        raise UserError(f"{key} has no effect: an audit of a run judges that run's samples.")
    where = only(overrides, ("data.root", "noise.path", "trainer.accelerator"))
    one_device = {"trainer": {"devices": 1, "num_nodes": None, "accelerator": "auto"}}
    return StoredRun(specification, merged(specification.with_data_found(), one_device, where))


def samples_of(run: StoredRun, overrides: Settings) -> tuple[Config, Prepared]:
    """The probe's config, and all of the run's samples at the size that its network takes."""
    network = only(run.settings, ("model.", "data.size")) if run.config.model.frozen else {}
    config = resolve(merged(probe_settings(), data_of_run(run.settings), network, overrides))
    manifest = run.manifest or manifest_for(run.config, run.data)
    if manifest["decoding"] and config.data.fit:
        manifest = merged(manifest, {"decoding": {"fit": config.data.fit}})
    data = restore(config, manifest).with_nothing_held_out()
    return resolved_on(config, data.dataset), data


def run_audit(
    path: Path, overrides: Settings, with_finetuning: bool = False, trust_code: bool = False
) -> Findings:
    quieten_libraries()
    wanted = validated(overrides)
    if not wanted.trainer.one_device:
        raise UserError(
            "An audit runs on one device. Train on several, then audit the run's folder."
        )
    specification = Specification.read(RunFolder(path))
    run = specification and stored_run(specification, overrides)
    refuse_untrusted(plugins_in(run.settings if run else {}), path, trust_code)
    # By the path and not by the data, so that the page stays where it was when photos are added.
    identity = [str(path.resolve()), result_keys(overrides), with_finetuning]
    usual = RUNS / f"audit-{path.resolve().stem}-{folder_hash(identity)}"
    folder = Path(wanted.output_dir or (path / "audit" if run else usual)).expanduser()
    claim(folder)

    # A run on frozen features is judged afresh, which also covers the images that it held out.
    if run and not (with_finetuning or run.config.model.frozen):
        with locked(folder):
            if findings := by_run(run.folder, run.config, run.data):
                write_audit(findings, None, details_of(run.config, run.data), folder)
                return findings

    for_probe = only(overrides, SHARED_KEYS) if with_finetuning else overrides
    if run:
        config, data = samples_of(run, for_probe)
    else:
        settings = merged(probe_settings(), data_at(path), for_probe)
        if device_of(wanted).type == "cuda":
            settings = with_more_pixels(settings)
        try:
            config, data = load_run(settings, auditing=True)
        except NoClasses as error:
            if with_finetuning:
                raise
            with locked(folder):
                findings = without_classes(error.listing, wanted)
                write_audit(findings, None, {"judge": None, "model": None}, folder)
            return findings
    with locked(folder):
        findings, model = by_probe(config, data, folder, overrides if with_finetuning else None)
        write_audit(findings, model, details_of(config, data), folder)
    return findings

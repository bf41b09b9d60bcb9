"""`noisylab audit`: from a path to a model, the findings, and the page to review them on."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from datamodules.copies.groups import Pictures
from noisylab.audit.choices import SHARED_KEYS, data_at, data_of_run, only, probe_settings
from noisylab.audit.findings import Findings
from noisylab.audit.finetune import classes_by, finetune
from noisylab.audit.probing import judge_features
from noisylab.audit.quality import faults_of
from noisylab.audit.review import write_review
from noisylab.audit.reviewed import marks_in
from noisylab.audit.summary import show, summary_of
from noisylab.audit.trained import judge_by_run
from noisylab.config.loading import Settings, merged
from noisylab.config.recipe import folder_hash, result_keys
from noisylab.config.resolving import method_class, validated
from noisylab.config.schema import Config
from noisylab.errors import UserError
from noisylab.models import TrainedModel
from noisylab.output.files import write_csv, write_json
from noisylab.output.formats import (
    FORMAT_VERSION,
    IDENTITY,
    ISSUES,
    MODEL,
    RESULT,
    REVIEW,
    SKIPPED,
    SUMMARY,
)
from noisylab.plugins import refuse_untrusted
from noisylab.run.assembly import deployable
from noisylab.run.code import plugins_in
from noisylab.run.data import Prepared, describe
from noisylab.run.devices import device_of
from noisylab.run.features.frozen import Frozen, rows_of
from noisylab.run.folder import RunFolder, locked
from noisylab.run.training import RUNS, load_run

log = logging.getLogger(__name__)


def claim(folder: Path) -> None:
    """An audit replaces an earlier audit's files, and no one else's."""
    taken = any((folder / name).exists() for name in (ISSUES, REVIEW, SKIPPED, MODEL))
    if (folder / IDENTITY).exists() or (taken and not (folder / SUMMARY).exists()):
        raise UserError(f"{folder} holds files of something else; choose another output_dir.")


def by_probe(config: Config, data: Prepared) -> tuple[Findings, TrainedModel]:
    if not method_class(config.method.name).frozen:
        raise UserError(
            "An audit judges by the probe. Add --method finetune to train a method too."
        )
    describe(config, data)
    frozen = Frozen(config, data, device_of(config))
    dataset = frozen.data.dataset
    pictures = Pictures(dataset, list(dataset.splits.values()))
    copies = pictures.copies(np.vstack([rows_of(own) for own in frozen.features.splits.values()]))
    faults = faults_of(pictures.sketches())[pictures.numbers]
    verdicts, head, means = judge_features(config, dataset, frozen.features, copies)
    model = deployable(config, dataset, [frozen.with_head(head)])
    model.means = means
    return Findings(dataset, verdicts, copies, faults, marks_in(config, dataset)), model


def by_run(run: RunFolder, config: Config, data: Prepared) -> Findings | None:
    skipped = dict(data.dataset.skipped)
    if (verdicts := judge_by_run(run, data, device_of(config), skipped)) is None:
        log.info("This run did not judge every label, so a pretrained network does.")
        return None
    describe(config, data)
    dataset = replace(data.dataset, skipped=skipped)
    pictures = Pictures(dataset, [part.split for part in verdicts.parts])
    faults = faults_of(pictures.sketches())[pictures.numbers]
    return Findings(dataset, verdicts, pictures.copies(), faults, marks_in(config, dataset))


def write_findings(findings: Findings, config: Config, data: Prepared, folder: Path) -> None:
    summary, table, dataset = summary_of(findings), findings.table(), findings.dataset
    details = {"judge": config.method.name, "model": config.model.name, **data.fingerprints}
    write_json(folder / SUMMARY, {"format_version": FORMAT_VERSION} | details | summary)
    cells = table.astype(object).where(table.notna(), None).itertuples(index=False)
    write_csv(folder / ISSUES, list(table.columns), cells)
    write_csv(folder / SKIPPED, ("path", "reason"), (dataset.skipped | dataset.ignored).items())
    write_review(findings, summary, folder)
    show(findings, summary)
    log.info("Review the suspects in %s; all verdicts are in %s.", folder / REVIEW, ISSUES)


def run_audit(
    path: Path, overrides: Settings, with_finetuning: bool = False, trust_code: bool = False
) -> Findings:
    wanted = validated(overrides)
    if not wanted.trainer.one_device:
        raise UserError(
            "An audit runs on one device. Train on several, then audit the run's folder."
        )
    run, saved = RunFolder(path), RunFolder(path).settings()
    if saved and not run.versioned(RESULT):
        raise UserError(f"The run in {path} has not finished.")
    refuse_untrusted(plugins_in(saved or {}), path, trust_code)
    # By the path and not by the data, so that the page stays where it was when photos are added.
    identity = [str(path.resolve()), result_keys(overrides), with_finetuning]
    usual = RUNS / f"audit-{path.resolve().stem}-{folder_hash(identity, FORMAT_VERSION)}"
    folder = Path(wanted.output_dir or (path / "audit" if saved else usual)).expanduser()
    claim(folder)

    source = data_at(path)
    if saved:
        saved = run.with_data_found(saved)
        where = only(overrides, ("data.root", "noise.path", "trainer.accelerator"))
        config, data = load_run(
            merged(saved, {"trainer": {"devices": 1, "accelerator": "auto"}}, where), run
        )
        run.check(config, data.fingerprints)
        source = data_of_run(saved)
        if method_class(config.method.name).frozen:
            source = merged(source, only(saved, ("model.", "data.size")))
        elif not with_finetuning:
            with locked(folder):
                if findings := by_run(run, config, data):
                    write_findings(findings, config, data, folder)
                    return findings

    own = only(overrides, SHARED_KEYS) if with_finetuning else overrides
    config, data = load_run(merged(probe_settings(), source, own), auditing=True)
    with locked(folder):
        findings, model = by_probe(config, data)
        if with_finetuning:
            data_read = replace(data, dataset=findings.dataset)
            opinion = findings.verdicts.parts[0].opinion
            model = finetune(config, data_read, model, opinion, overrides, folder)
            if (test := findings.dataset.test) is not None:
                findings.predicted[findings.splits == "test"] = classes_by(model, test, config)
        write_findings(findings, config, data, folder)
        model.save(folder / MODEL)
    return findings

"""`noisylab audit`: from a path to a model, a list of suspects and the page to review them on."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from noisylab.audit.choices import BACKBONE, SMALL_IMAGE_SIZE, choose_settings
from noisylab.audit.features import audit_features
from noisylab.audit.findings import ISSUES, REVIEW, SUMMARY, Findings
from noisylab.audit.review import write_review
from noisylab.audit.trained import audit_run
from noisylab.config.loading import Settings, merged
from noisylab.config.recipe import recipe
from noisylab.config.resolving import validated
from noisylab.config.schema import Config, Model
from noisylab.errors import UserError
from noisylab.models import load_model
from noisylab.models.networks import pretrained_statistics
from noisylab.models.predict import best_device
from noisylab.output.formats import IDENTITY, MODEL, RESULT, SKIPPED
from noisylab.plugins import refuse_untrusted
from noisylab.run.code import plugins_in
from noisylab.run.data import LARGEST_PADDED, Prepared, choices_of, describe
from noisylab.run.folder import RunFolder, locked
from noisylab.run.training import load_in_default_folder, load_run, run

log = logging.getLogger(__name__)


def claim(folder: Path) -> None:
    """An audit replaces an earlier audit's files, and no one else's."""
    taken = any((folder / name).exists() for name in (ISSUES, REVIEW, SKIPPED, MODEL))
    if (folder / IDENTITY).exists() or (taken and not (folder / SUMMARY).exists()):
        raise UserError(f"{folder} holds files of something else; choose another output_dir.")


def with_backbone(config: Config, data: Prepared) -> Config:
    """A run's config with the pretrained network that judges in its place."""
    _, height, width, channels = data.dataset.train.images.shape
    mean, std = pretrained_statistics(BACKBONE, channels)
    model = Model(
        name=BACKBONE,
        pretrained=True,
        input_size=SMALL_IMAGE_SIZE if min(height, width) <= LARGEST_PADDED else None,
    )
    section = config.data.model_copy(update={"mean": mean.tolist(), "std": std.tolist()})
    return config.model_copy(update={"model": model, "data": section})


def run_audit(
    path: Path, overrides: Settings, method: str = "auto", trust_code: bool = False
) -> Findings:
    wanted = validated(overrides)
    if not wanted.trainer.one_device:
        raise UserError(
            "An audit runs on one device. Train on several, then audit the run's folder."
        )
    device = torch.device("cpu") if wanted.trainer.accelerator == "cpu" else best_device()
    finished, saved = RunFolder(path), RunFolder(path).settings()
    if saved and not finished.versioned(RESULT):
        raise UserError(f"The run in {path} has not finished.")
    refuse_untrusted(plugins_in(saved or {}), path, trust_code)

    def settings_under(version: int) -> Settings:
        choices = replace(choices_of(wanted), version=version)
        return merged(choose_settings(path, device.type == "cuda", choices), overrides)

    if saved or wanted.output_dir:
        own = (
            merged(finished.with_data_found(saved), overrides)
            if saved
            else settings_under(wanted.version)
        )
        config, data = load_run(own)
        folder = Path(wanted.output_dir or path / "audit").expanduser()
    else:
        config, data, folder = load_in_default_folder(
            settings_under,
            f"audit-{path.resolve().stem}",
            lambda config, data: [recipe(config.settings()), data.fingerprints, method],
        )
    if saved:
        finished.check(config, data.fingerprints)
    claim(folder)

    with locked(folder):
        skipped, judged, model = dict(data.dataset.skipped), None, None
        if saved:
            describe(config, data)
            if (judged := audit_run(finished, data, device, skipped)) is None:
                log.info("This run did not judge every label, so a pretrained network does.")
                config = with_backbone(config, data)
        elif method == "finetune" or (method == "auto" and device.type == "cuda"):
            finished = RunFolder(folder / "run")
            # The model handed over is the last one: no label outside the training set chooses it.
            run(config, replace(data, dataset=replace(data.dataset, val=None)), finished)
            judged = audit_run(finished, data, device, skipped)
            model = load_model(finished.path, trust_code=True)
        else:
            describe(config, data)
        judge = "frozen features" if judged is None else config.method.name
        if judged is None:
            judged, model = audit_features(config, data, device, skipped)
        # The parts that the run held out belong to the user's training set.
        judged = [
            replace(own, name="train") if own.name in data.held_out else own for own in judged
        ]
        judged.sort(key=lambda own: own.name != "train")
        findings = Findings(data.dataset, judged, skipped)
        findings.write(folder, {"judge": judge, "model": config.model.name, **data.fingerprints})
        write_review(findings, folder)
        if model is not None:
            model.save(folder / MODEL)
    findings.show()
    log.info("Review the suspects in %s; all verdicts are in %s.", folder / REVIEW, ISSUES)
    return findings

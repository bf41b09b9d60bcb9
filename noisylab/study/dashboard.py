"""A W&B workspace that compares runs by method, augmentation and noise."""

import logging
import os
from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from noisylab.errors import UserError
from noisylab.run.wandb_logging import logged_in

log = logging.getLogger(__name__)
GROUPS = {"method": "method_name", "augmentation": "augmentation", "noise": "noise_setting"}
CURVES = {
    "Training": ["test_acc", "val_acc", "loss", "lr", "epoch_seconds"],
    "Selection of labels": [
        *("selection_precision", "selection_recall", "selection_auroc", "estimated_noise_rate"),
        *("labelled_a", "labelled_b", "gmm_clean_mean_a", "gmm_noisy_mean_a"),
    ],
}


def layout(entity: str, project: str) -> workspaces.Workspace:
    sections: dict[str, list[Any]] = {
        f"By {name}": [
            panels.BarPlot(
                title=f"Best and Last by {name}",
                metrics=["best_acc", "last_acc"],
                groupby=panels.Config(key),
            ),
            panels.LinePlot(
                title=f"Accuracy by {name}", x="epoch", y=["test_acc"], groupby=panels.Config(key)
            ),
        ]
        for name, key in GROUPS.items()
    }
    for name, metrics in CURVES.items():
        sections[name] = [
            panels.LinePlot(title=metric, x="epoch", y=[metric]) for metric in metrics
        ]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="Augmentation under label noise",
        sections=[
            workspaces.Section(name=name, panels=shown, is_open=True)
            for name, shown in sections.items()
        ],
        settings=workspaces.WorkspaceSettings(x_axis="epoch"),
        runset_settings=workspaces.RunsetSettings(
            groupby=[workspaces.Config(key) for key in GROUPS.values()]
        ),
    )


def create_dashboard(entity: str, project: str, dry_run: bool) -> None:
    workspace = layout(entity, project)
    for section in workspace.sections:
        log.info(
            "%s: %s",
            section.name,
            ", ".join(getattr(panel, "title", "") for panel in section.panels),
        )
    if dry_run:
        return
    if not logged_in():
        raise UserError("Saving the workspace needs a W&B login: run `wandb login` first.")
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    try:
        log.info("Saved: %s", workspace.save().url)
    except Exception as error:  # The client passes on whatever the server or the network raises.
        raise UserError(f"W&B did not save the workspace: {error}") from error

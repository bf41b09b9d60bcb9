"""A W&B workspace with a section for each data set and noise, by method and augmentation."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from noisylab.errors import UserError
from noisylab.run.wandb_session import BY_SETTING, logged_in, setting_of
from noisylab.study.published import STUDIES, study_cells
from noisylab.study.runs import find_runs

log = logging.getLogger(__name__)
GROUPS = {"method": "method_name", "augmentation": "augmentation"}


def settings_under(folder: Path) -> list[str]:
    """The data and noise of the runs there; or, if there are none, those of the study."""
    runs = find_runs(folder).runs
    found = {setting_of(run.settings, run.identity["data_fingerprint"]) for run in runs}
    return sorted(
        found or {setting_of(c.draft.settings(), "") for _, c in study_cells(STUDIES.values())}
    )


def panels_of(setting: str) -> Iterator[Any]:
    for name, key in GROUPS.items():
        metrics: list[Any] = [f"{setting}/best_acc", f"{setting}/last_acc"]
        yield panels.BarPlot(
            title=f"Best and Last by {name}", metrics=metrics, groupby=panels.Config(key)
        )
    for metric in BY_SETTING[2:]:
        yield panels.LinePlot(title=metric, x="epoch", y=[f"{setting}/{metric}"])


def layout(entity: str, project: str, settings: Sequence[str]) -> workspaces.Workspace:
    sections = {setting.replace("_", " "): list(panels_of(setting)) for setting in settings}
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


def create_dashboard(entity: str, project: str, folder: Path, dry_run: bool) -> None:
    workspace = layout(entity, project, settings_under(folder))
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
    try:
        log.info("Saved: %s", workspace.save().url)
    except Exception as error:  # The client passes on whatever the server or the network raises.
        raise UserError(f"W&B did not save the workspace: {error}") from error

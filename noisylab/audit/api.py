"""Auditing from Python, in a script or a notebook."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from datamodules.content import contents_of
from datamodules.copies.links import Copies, exact_links
from datamodules.dataset import Dataset, Split
from datamodules.discovery.listing import Votes
from datamodules.discovery.votes import majorities
from noisylab.api import in_python, settings_of
from noisylab.audit.command import run_audit
from noisylab.audit.findings import Findings
from noisylab.audit.probing import judge_features
from noisylab.audit.summary import summary_of
from noisylab.config.audit import probe_settings
from noisylab.config.loading import Settings, merged, nested
from noisylab.config.resolving import resolve
from noisylab.data.preparation import Prepared
from noisylab.errors import UserError
from noisylab.output.console import quieten_libraries
from noisylab.run.features.stage import FeatureStage

WIDEST = 8  # times the median column's root mean square


def numbered(values: ArrayLike, name: str, count: int) -> tuple[np.ndarray, pd.Index]:
    array = np.asarray(values.cpu() if isinstance(values, torch.Tensor) else values, object)
    if array.shape != (count,):
        raise UserError(f"{name} needs a value for each of {count:,} rows, not {array.shape}.")
    numbers, names = pd.Series(array).infer_objects().factorize(sort=True)
    if numbers.min() < 0:
        raise UserError(f"{name} has no value in row {numbers.argmin()}.")
    return numbers.astype(np.int64), names


def majority_labels(table: Any) -> tuple[list[Any], list[Votes]]:
    """From a column for each annotator, in which a missing value is no vote."""
    frame = pd.DataFrame(table.cpu().numpy() if isinstance(table, torch.Tensor) else table)
    annotators, rows = list(map(str, frame.columns)), frame.convert_dtypes().to_numpy(object)
    values = {str(value): value for value in pd.unique(rows.ravel()) if not pd.isna(value)}
    votes = [
        tuple(
            (a, str(value)) for a, value in zip(annotators, row, strict=True) if not pd.isna(value)
        )
        for row in rows
    ]
    if not all(votes):
        raise UserError(f"labels has no value in row {votes.index(())}.")
    return [values[label] for label in majorities(votes)], votes


def with_wide_columns_narrowed(features: np.ndarray) -> np.ndarray:
    """One column in other units, such as a file's size, would settle what is off topic."""
    widths = np.sqrt(np.einsum("ij,ij->j", features, features, dtype=float))
    excess = (widths / (WIDEST * np.median(widths) or np.inf)).astype(np.float32)
    return features / excess.clip(1) if excess.max() > 1 else features


def audit_features(
    values: ArrayLike, labels: ArrayLike, groups: ArrayLike | None, settings: Settings
) -> tuple[Findings, pd.Index]:
    if isinstance(values, torch.Tensor):
        values = values.detach().float().cpu().numpy()
    try:
        features = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"The features must be an array of numbers: {error}") from error
    if features.ndim != 2 or not features.size or not np.isfinite(features).all():
        raise UserError("The features must be finite numbers, with a row for each sample.")
    labels, votes = majority_labels(labels) if np.ndim(labels) == 2 else (labels, None)
    numbers, names = numbered(labels, "labels", len(features))
    if len(names) < 2:
        raise UserError("An audit needs at least two classes.")
    group_numbers = None if groups is None else numbered(groups, "groups", len(features))[0]
    features = with_wide_columns_narrowed(features)
    split = Split(
        features[:, None, :, None], numbers, np.arange(len(numbers)), groups=group_numbers
    )
    dataset, contents = Dataset(list(map(str, names)), split, votes=votes), contents_of(split, None)
    copies = Copies(contents, exact_links(contents))
    quieten_libraries()
    config = resolve(merged(probe_settings(), nested({"data.name": "arrays"}), settings))
    stage = FeatureStage(config, Prepared(dataset, None, (), {}), features=dataset)
    return Findings(dataset, judge_features(stage, copies)[0], copies), names


def audit(
    data: str | os.PathLike[str] | ArrayLike,
    labels: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    overrides: Sequence[str | Mapping[str, Any]] | Mapping[str, Any] = (),
    finetune: bool = False,
    trust_code: bool = False,
) -> pd.DataFrame:
    """The findings as in `issues.csv`, most suspect first, with the summary as `attrs`.

    `data` is a path, as `noisylab audit` takes; or features, with `labels` and optionally `groups`.
    `labels` may have a column for each of several annotators.
    Features write no file, and their findings are indexed by row.
    """
    settings = settings_of(None, [overrides] if isinstance(overrides, str | Mapping) else overrides)
    with in_python():
        if isinstance(data, str | os.PathLike):
            if labels is not None or groups is not None:
                raise UserError("A path brings its own labels; give settings as overrides=[...].")
            findings = run_audit(Path(data).expanduser(), settings, finetune, trust_code)
            table = findings.table().reset_index(drop=True)
        elif labels is None or finetune:
            raise UserError("Features need their labels, and have no network to fine-tune.")
        else:
            findings, names = audit_features(data, labels, groups, settings)
            table = findings.table().drop(columns=["path", "split"])
            table["given_label"] = names[findings.given[table.index]]
            table["suggested_label"] = names[findings.suggested[table.index]]
    table.attrs = summary_of(findings)
    return table

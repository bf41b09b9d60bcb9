import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import rows_of, run
from PIL import Image
from scipy import stats

from noisylab.config.loading import load
from noisylab.config.resolving import resolve
from noisylab.config.yaml_text import to_yaml
from noisylab.study.cells import expand, write_plan
from noisylab.study.statistics import Difference, least_significant_difference

HOSTILE = "=1+1 <script>alert(1)</script> 50% & a_b | \\x {é} $\\frac$ 猫"


def lay_out(
    folder,
    curve,
    *overrides,
    origin="torchvision's CIFAR10",
    finished=True,
    hardware=(),
    **settings,
):
    """A run folder with made-up accuracies, since a report must be tested on known ones."""
    config = resolve(load(None, overrides) | settings)
    Path(folder).mkdir(parents=True)
    curve = [curve[0]] * (config.trainer.max_epochs - len(curve)) * finished + curve
    identity = {
        "format_version": 1,
        "id": folder,
        "data_fingerprint": origin,
        "labels_fingerprint": "",
    }
    Path(folder, "run.json").write_text(json.dumps(identity))
    Path(folder, "config.yaml").write_text(to_yaml(config.settings()))
    Path(folder, "metrics.csv").write_text("\n".join(["test_acc", *map(str, curve)]))
    result = {
        "epochs": len(curve),
        "epoch_seconds": [9] * len(curve),
        "data_origin": origin,
        "accuracy_against": "test labels",
    }
    if finished:
        Path(folder, "result.json").write_text(
            json.dumps(
                identity
                | result
                | {"hardware": {"accelerator": "cuda", "processes": 1, **dict(hardware)}}
            )
        )


def test_a_report_averages_seeds_and_nothing_else(cli):
    crop = "noise.rate=0.2", "augment=[crop]"
    lay_out("all/a", [80, 74], *crop)
    lay_out("all/b", [82, 78], *crop, "seed=1")
    shutil.copytree("all/b", "all/copy")
    lay_out("all/short", [99, 99], *crop, "trainer.max_epochs=20")
    lay_out("all/rate", [98, 98], *crop, "optimizer.lr=0.1")
    lay_out("all/local", [97, 97], *crop, origin="the local copy cifar10.npz")
    lay_out("all/begun", [96, 96], *crop, "seed=2", finished=False)
    lay_out("all/baseline", [70, 60], "noise.rate=0.2")
    lay_out(
        "all/misprint",
        [90, 90],
        "noise.rate=0.2",
        "method.name=dividemix",
        "augment=[crop,flip]",
        "noise.seed=4",
        origin="local copy",
    )
    assert cli("report", "all", "--no-figures")[0] == 0
    rows = {float(row["best"]): row for row in rows_of("all/report/report.csv")}
    keys = (
        "seeds",
        "last",
        "last_deviation",
        "published_best",
        "last_difference",
        "gpu_hours",
        "notes",
    )
    assert [rows[81][key] for key in keys] == ["2", "76.0", "2.8284", "82.0", "0.27", "1.0", ""]
    assert rows[99]["notes"] == "shortened to 20 of 200 epochs"
    assert rows[98]["notes"] == "other settings: optimizer.lr=0.1"
    assert rows[97]["notes"].startswith("other data")
    assert (rows[96]["notes"], rows[96]["best_difference"]) == ("unfinished: 2 of 200 epochs", "")
    assert "misprint" in rows[90]["notes"] and rows[90]["last_difference"] == ""
    markdown = Path("all/report/report.md").read_text()
    assert "81.00 ± 1.41 / 76.00 ± 2.83 (n=2)" in markdown and "99.00 shortened" in markdown
    assert "**" not in markdown  # The other rows have one seed, or other data.


@pytest.fixture
def hostile_report(cli):
    for number, row in enumerate((HOSTILE, "[b]plain")):
        study = {"name": HOSTILE, "row": row, "column": HOSTILE, "position": [number, 0]}
        lay_out(f"all/{number}", [50, 40 + number], "data.name=digits", study=study)
    assert "[b]plain" in cli("report", "all")[1]
    return Path("all/report").resolve()


def test_names_stay_text_in_the_page_and_the_spreadsheet(hostile_report, page):
    assert rows_of(hostile_report / "report.csv")[0]["row"] == f"'{HOSTILE}"
    page.goto((hostile_report / "report.html").as_uri())
    assert (
        page.locator("tbody th").first.inner_text()
        == page.locator("h2").first.inner_text()
        == HOSTILE
    )
    assert (page.locator("polyline").count(), page.locator("script").count()) == (2, 0)
    assert "0.20 GPU-hours" in page.content()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles(hostile_report):
    pasted = (hostile_report / "tables.tex").read_text()
    opening = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.tex").write_text(f"{opening}\n{pasted}\\end{{document}}")
    for file in (hostile_report / "report.tex", "paper.tex"):
        command = "pdflatex", "-halt-on-error", "-no-shell-escape", file
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stdout[-2000:]


def lay_out_row(row, lasts, *overrides, first_seed=0, **options):
    """A row of a user's study, in the order of its name, with a run for each of `lasts`."""
    study = {"name": "mine", "row": row, "column": "all", "position": [ord(row[0]), 0]}
    study["overrides"] = options.pop("trial", {})
    for seed, last in enumerate(lasts, first_seed):
        own = f"seed={seed}", "noise.rate=0.2", "trainer.max_epochs=2", *overrides
        lay_out(f"all/{row}{seed}", [last, last], *own, study=study, **options)


def lasts_in_markdown(cli, *options):
    assert cli("report", "all", "--no-figures", *options)[0] == 0
    lines = Path("all/report/report.md").read_text().split("\n\n")[1].splitlines()[2:]
    return [line.split(" / ")[1].split(" ")[0] for line in lines]


def test_bold_goes_to_the_best_complete_mean_and_close_ones_are_marked(cli):
    lay_out_row("a", [70, 71, 72])
    lay_out_row("b", [80, 83, 86], "method.name=coteaching")
    lay_out_row("c", [81, 82, 83])
    lay_out_row("d", [99])
    assert lasts_in_markdown(cli) == ["71.00", "**83.00", "<ins>82.00", "99.00"]
    rows = rows_of("all/report/report.csv")
    assert [row["notes"] for row in rows] == [
        "",
        "the method was told the noise rate",
        "",
        "1 of 3 seeds",
    ]
    assert not any(row["published_best"] for row in rows)
    interval = stats.ttest_rel([80, 83, 86], [70, 71, 72]).confidence_interval()
    assert [float(rows[1][f"paired_{key}"]) for key in ("low", "high")] == pytest.approx(
        interval, abs=1e-3
    )
    lasts_in_markdown(cli, "--baseline", "c")
    assert rows_of("all/report/report.csv")[0]["paired_difference"] == "-11.0"
    assert "No row is called" in cli("report", "all", "--baseline", "z")[1]


@pytest.mark.parametrize(
    "other", [{"origin": "other images"}, {"trial": {"trainer.max_epochs": 2}}]
)
def test_nothing_is_bold_among_entries_that_cannot_be_compared(other, cli):
    lay_out_row("a", [70])
    lay_out_row("b", [60])
    lay_out_row("c", [80], **other)
    assert lasts_in_markdown(cli) == ["70.00", "60.00", "80.00"]
    for name in ("md", "tex", "html", "csv") if "trial" in other else ():
        assert "shortened trial" in Path(f"all/report/report.{name}").read_text()


@pytest.mark.parametrize("hardware", [{"precision": "bf16-mixed"}, {"processes": 2}])
def test_other_arithmetic_is_not_another_seed(hardware, cli):
    lay_out_row("a", [70, 72])
    lay_out_row("a", [90], first_seed=2, hardware=hardware)
    assert lasts_in_markdown(cli) == ["71.00", "90.00"]


@pytest.mark.parametrize("count", [2, 3, 11, 12, 40])
def test_intervals_are_those_of_students_t(count):
    values = np.random.default_rng(count).normal(size=count)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert Difference.of(values.tolist())[1:3] == pytest.approx(expected, abs=2e-3)
    rows = [values.tolist(), (values**2).tolist()]
    for paired, test in ((True, stats.ttest_rel), (False, stats.ttest_ind)):
        low, high = test(*rows).confidence_interval()
        assert least_significant_difference(rows, paired) == pytest.approx(
            (high - low) / 2, rel=1e-3
        )


def test_cells_without_a_result_are_plain_to_see(cli, page):
    rows = "{done: , broken: , begun: , waiting: , unasked: }"
    Path("mine.yaml").write_text(
        f"base: {{extends: demo.yaml, trainer.max_epochs: 3}}\nrows: {rows}"
    )
    folder, cells = expand(Path("mine.yaml"), {}, ["done", "b*", "waiting"])
    write_plan(Path("mine.yaml"), folder, cells)
    lay_out(str(cells[0].folder.path), [5, 90, 90], **cells[0].settings)
    lay_out(str(cells[2].folder.path), [50], finished=False, **cells[2].settings)
    cells[1].folder.path.mkdir(parents=True)
    (cells[1].folder / "failure.txt").write_text("the disk is full")
    output = cli("report", folder, "--no-figures")[1]
    texts = [
        (folder / f"report/report.{name}").read_text() for name in ("md", "tex", "html", "csv")
    ]
    for text in (output, *texts):
        assert all(
            word in text for word in ("failed: the disk is full", "unfinished: 1 of 3", "not run")
        )
    assert "Rows not run: unasked." in output
    page.goto((folder / "report/report.html").resolve().as_uri())
    assert page.locator("table").first.locator(".lacking").count() == 3
    heights = [
        float(p.split(",")[1])
        for p in page.locator("polyline").first.get_attribute("points").split()
    ]
    assert 0 <= min(heights) < max(heights) <= 100


def test_real_runs_give_figures_and_references(cli):
    for method in ("standard", "elr"):
        for rate in (0.2, 0.6):
            own = f"method.name={method}", f"noise.rate={rate}", "data.validation=0.2"
            result = run(*own, "trainer.max_epochs=2", f"output_dir=all/{method}{rate}")
    output = cli("report", "all")[1]
    assert "Best / Last / Selected" in output and "chosen on noisy labels held out" in output
    assert float(rows_of("all/report/report.csv")[1]["selected"]) == pytest.approx(
        result["selected_acc"], abs=1e-3
    )
    pictures = sorted(Path("all/report/figures").glob("*.png"))
    assert [p.stem.rpartition("-")[2] for p in pictures] == [
        "curves",
        "losses",
        "memorisation",
        "rates",
    ]
    for picture in pictures:
        assert np.asarray(Image.open(picture).convert("L")).std() > 10
        assert picture.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    references = Path("all/report/references.bib").read_text()
    assert (
        references.count("@") == 2 and "pereira2022" in references and "liu2020early" in references
    )

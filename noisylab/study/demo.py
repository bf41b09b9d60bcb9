"""Three small runs that show what label noise does, and what helps."""

from pathlib import Path

from matplotlib.figure import Figure
from rich.table import Table

from noisylab.config.loading import SHIPPED, Settings, merged
from noisylab.output.console import console, silenced
from noisylab.output.files import atomic
from noisylab.run.folder import RunFolder
from noisylab.run.training import train
from noisylab.study.cells import read_study

STUDY = SHIPPED / "studies" / "demo-runs.yaml"


def run_demo(settings: Settings) -> None:
    chosen = settings.get("output_dir")
    table, figure = Table("Test accuracy (%)", "Best", "Last"), Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    study = read_study(STUDY)
    settings = merged({"wandb": {"mode": "disabled"}}, study["base"], settings)
    for name, changes in study["rows"].items():
        title = changes["name"]
        console.print(f"{title} ...")
        place = {"name": f"demo-{name}", "output_dir": chosen and str(Path(chosen, name))}
        with silenced():
            result = train(merged(settings, changes, place))
        table.add_row(title, f"{result['best_acc']:.1f}", f"{result['last_acc']:.1f}")
        axes.plot(
            RunFolder(Path(result["output_dir"])).curves(["test_acc"])["test_acc"], label=title
        )
    wrong = result["realised_noise_rate"] or 0
    axes.set(
        xlabel="Epoch",
        ylabel="Test accuracy (%)",
        title=f"{wrong:.0%} of the training labels are wrong",
    )
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    picture = Path(chosen or "runs").expanduser() / "demo.png"
    with atomic(picture) as file:
        figure.savefig(file, format="png", dpi=110)
    console.print(table)
    console.print(f"Curves: {picture}")

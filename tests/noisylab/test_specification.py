"""A run is resolved once, and whatever its result depends on is part of its identity."""

import argparse
import shutil
from pathlib import Path

import pytest

pytest.importorskip("pandas")
pytest.importorskip("cv2")
pytest.importorskip("usearch")

import torch
from helpers import LOCAL, assert_same_run, json_of, photo, photo_folder, rows_of, run
from pytorch_lightning import Callback
from safetensors.torch import save_file

from datamodules.sources import folder as folder_source
from lightning_modules.methods.standard import Standard
from lightning_modules.networks.resnets import resnet18
from noisylab.audit import command as audit_command
from noisylab.config.schema import Model
from noisylab.errors import UserError
from noisylab.models import load_model
from noisylab.models.networks import create_body

PHOTOS = "data.name=folder", "data.root=set", "data.size=16", "model.name=small_cnn"
NETWORK = """import torch
from torch import nn
from scaling import scaled

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.hidden, self.head = nn.Linear(64, 48), nn.Linear(48, classes)

    def forward(self, images):
        return self.head(scaled(self.hidden(images.flatten(1))).relu())

def create(channels, classes):
    return Net(classes)

def from_file(channels, classes):
    network = Net(classes)
    network.hidden.load_state_dict(torch.load("hidden.pt")["model"])
    return network
"""


class Stop(Callback):
    def on_train_epoch_start(self, trainer, method):
        if trainer.current_epoch == 2:
            raise ZeroDivisionError


def stopped(*overrides, **options):
    with pytest.raises(ZeroDivisionError):
        run(*overrides, callbacks=[Stop()], **options)


@pytest.fixture
def network_file(monkeypatch):
    import sys

    Path("net.py").write_text(NETWORK)
    Path("scaling.py").write_text("def scaled(values):\n    return values\n")
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    yield
    sys.modules.pop("scaling", None)


@pytest.mark.parametrize("output_dir", ["run", "null"])
def test_a_run_goes_on_when_presets_and_readers_have_changed(output_dir, monkeypatch):
    photo_folder("set", each=20)
    settings = *PHOTOS, "noise.rate=0.2", "data.subset=50"
    run(*settings, "output_dir=unbroken")
    stopped(*settings, f"output_dir={output_dir}")
    changed = classmethod(lambda cls, problem: {"optimizer.lr": 0.5, "augment": ["cutout"]})
    monkeypatch.setattr(Standard, "presets", changed)
    monkeypatch.setattr(folder_source, "usable_images", None)
    assert_same_run(run(*settings, f"output_dir={output_dir}")["output_dir"], "unbroken")


def test_the_manifest_has_each_samples_path_content_label_split_and_group():
    files = sorted(photo_folder("set").glob("*/*"))
    lines = (f"{file},{file.parent.name},{number // 2}" for number, file in enumerate(files))
    Path("list.csv").write_text("\n".join(["path,label,group", *lines]))
    run(*PHOTOS, "data.root=list.csv", "trainer.max_epochs=1")
    manifest = json_of("run/manifest.json")
    samples = {
        path: (manifest["classes"][label], name, group, content)
        for name, split in manifest["splits"].items()
        for path, label, group, content in zip(
            *(split[key] for key in ("paths", "labels", "groups", "contents")), strict=True
        )
    }
    assert {path: sample[0] for path, sample in samples.items()} == {
        file.as_posix(): file.parent.name for file in files
    }
    assert len({sample[1:3] for sample in samples.values()}) == 15  # No group is in two splits.
    assert len({sample[3] for sample in samples.values()}) == 30


def test_the_same_experiment_finds_its_folder_however_it_is_spelt():
    first = run("output_dir=null")["output_dir"]
    assert run("output_dir=null", "optimizer.lr=0.02", "seed=0")["output_dir"] == first
    others = "optimizer.lr=0.1", "accelerate=false", "trainer.max_epochs=5", "augment=[crop]"
    folders = {run("output_dir=null", key)["output_dir"] for key in others}
    assert len(folders - {first}) == len(others)
    shutil.rmtree(first)
    assert run("output_dir=null")["output_dir"] not in folders  # A key was left out, not changed.


@pytest.mark.parametrize("change", ["added", "edited", "relabelled", "deleted"])
@pytest.mark.parametrize("root", ["set", "list.csv"])
def test_changed_files_never_pass_for_the_old_data(change, root):
    def write_list():
        lines = (f"{file},{file.parent.name}" for file in sorted(Path("set").glob("*/*")))
        Path("list.csv").write_text("\n".join(["path,label", *lines]))

    photo_folder("set"), write_list()
    settings = *PHOTOS, f"data.root={root}"
    first = run(*settings, "output_dir=null")["output_dir"]
    stopped(*settings)
    file = Path("set/red/0-000.png")
    if change in ("added", "edited"):
        photo("red", 99).save(file.with_name("new.png") if change == "added" else file)
    elif change == "deleted":
        file.unlink()
    elif root == "set":
        file.rename("set/blue/moved.png")
    write_list()
    if (change, root) == ("relabelled", "list.csv"):
        Path(root).write_text(Path(root).read_text().replace("000.png,red", "000.png,blue"))

    assert run(*settings, "output_dir=null")["output_dir"] != first
    with pytest.raises(UserError, match="The data changed"):
        run(*settings, f"output_dir={first}")
    if change == "added":  # A stopped run that is named goes on with the images that it began with.
        assert_same_run(run(*settings)["output_dir"], first)
    else:
        with pytest.raises(UserError, match="The data changed"):
            run(*settings)


def test_files_that_are_no_data_change_nothing():
    photo_folder("set")
    first = run(*PHOTOS, "output_dir=null")["output_dir"]
    Path("set/notes.md").write_text("Taken in May.")
    assert run(*PHOTOS, "output_dir=null")["output_dir"] == first


def test_a_changed_label_file_is_noticed():
    run("trainer.max_epochs=1")
    settings = "noise.kind=file", "noise.path=run/labels.csv", "output_dir=again"
    run(*settings)
    header, first, *rest = Path("run/labels.csv").read_text().splitlines()
    changed = first[:-1] + str((int(first[-1]) + 1) % 10)
    Path("run/labels.csv").write_text("\n".join([header, changed, *rest]))
    with pytest.raises(UserError, match="The labels changed"):
        run(*settings)


def test_an_edited_config_does_not_pass_for_the_command():
    stopped()
    file = Path("run/config.yaml")
    file.write_text(file.read_text().replace("lr: 0.02", "lr: 0.3"))
    with pytest.raises(UserError, match=r"optimizer\.lr: 0\.3 there, 0\.02 here"):
        run()


def test_a_folder_cannot_add_code_to_a_command():
    from noisylab.run.folder import RunFolder
    from noisylab.run.specification import Specification

    stopped()
    Path("theirs.py").write_text("open('ran', 'w')\nclass Hook: pass")
    stored = Specification.read(RunFolder(Path("run")))
    stored.settings["trainer"]["callbacks"] = ["theirs.py:Hook"]
    stored.write()
    with pytest.raises(UserError, match=r"trainer\.callbacks"):
        run()
    assert not Path("ran").exists()


def test_the_version_key_is_gone():
    with pytest.raises(UserError, match="version is no longer a key"):
        run("version=1")


@pytest.mark.parametrize("edited", ["net.py", "scaling.py"])
def test_features_follow_an_edit_of_the_network(edited, network_file, cli):
    settings = "model.name=net.py:create", "noise.rate=0", "data.subset=400"
    run(*settings, config="probe.yaml")
    if edited == "net.py":
        Path(edited).write_text(NETWORK.replace("images.flatten(1)", "images.flatten(1).flip(1)"))
        result = run(*settings, "on_code_change=restart", config="probe.yaml")
    else:  # No fingerprint covers a module that the plug-in imports.
        import scaling

        scaling.scaled.__code__ = (lambda values: -values).__code__
        result = run(*settings, "output_dir=new", config="probe.yaml")
    output = cli("evaluate", result["output_dir"], "digits", "--trust-code")[1]
    assert result["last_acc"] > 70 and f"Accuracy {result['last_acc']:.2f}" in output


@pytest.mark.parametrize("config", [None, "probe.yaml"])
def test_weights_that_a_plug_in_loads_are_part_of_the_run(config, network_file):
    def write_weights(seed):
        torch.manual_seed(seed)
        torch.save({"model": torch.nn.Linear(64, 48).state_dict()}, "hidden.pt")

    name = "model.name=net.py:from_file"
    write_weights(0)
    run(name, "output_dir=unbroken", config=config)
    stopped(name, config=config)
    images = torch.rand(5, 1, 8, 8)
    expected = load_model("unbroken", trust_code=True)(images)
    write_weights(1)
    with pytest.raises(UserError, match="the weights that it loads"):
        run(name, "output_dir=unbroken", config=config)
    shutil.copytree("unbroken", "again")
    run(name, "output_dir=again", "on_code_change=restart", config=config)
    assert not load_model("again", trust_code=True)(images).equal(expected)

    Path("hidden.pt").unlink()
    assert load_model("unbroken", trust_code=True)(images).equal(expected)
    assert_same_run(run(name, config=config)["output_dir"], "unbroken")
    with pytest.raises(UserError, match="reads a file that is missing"):
        run(name, "output_dir=new", config=config)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_weights_file_is_fingerprinted_and_never_needed_again(frozen, caplog):
    caplog.set_level("INFO")
    for seed in (1, 2):
        run(f"seed={seed}", f"output_dir=seed{seed}", "trainer.max_epochs=1")
    shutil.copy("seed1/checkpoints/model.pt", "start.pt")
    settings = "model.name=small_cnn", "model.weights=start.pt", f"model.frozen={frozen}"
    first = run(*settings, "output_dir=null")["output_dir"]
    assert "with its head" in caplog.text
    still = run(*settings, "optimizer.lr=1e-30", "trainer.max_epochs=1", "output_dir=still")
    kernels = (load_model(f).networks[0].body[0].weight for f in (still["output_dir"], "seed1"))
    assert torch.equal(*kernels)
    stopped(*settings)

    shutil.copy("seed2/checkpoints/model.pt", "start.pt")
    assert run(*settings, "output_dir=null")["output_dir"] != first
    with pytest.raises(UserError, match=r"weights \(model\.weights\) changed"):
        run(*settings)
    Path("start.pt").unlink()
    assert_same_run(run(*settings)["output_dir"], first)
    assert load_model(first)(torch.rand(2, 1, 8, 8)).shape == (2, 10)


def simclr(state):
    """As SupContrast saves it after training on several GPUs."""
    encoder = {
        f"encoder.module.{key.replace('downsample', 'shortcut')}": tensor
        for key, tensor in state.items()
        if not key.startswith("fc.")
    }
    model = encoder | {"head.0.weight": torch.ones(512, 512)}
    return {"opt": argparse.Namespace(temp=0.1), "model": model, "epoch": 1000}


@pytest.mark.parametrize("layout", ["plain", "simclr", "lightning", "safetensors"])
def test_the_usual_checkpoints_are_read(layout):
    state, file = resnet18(3, 7, "cifar").state_dict(), "start.pth"
    if layout == "safetensors":
        save_file(state, file := "start.safetensors")
    else:
        lightning = {"state_dict": {f"backbone.{key}": value for key, value in state.items()}}
        torch.save({"plain": state, "simclr": simclr(state), "lightning": lightning}[layout], file)
    body = create_body(Model(name="resnet18", stem="cifar", weights=file), (3, 32, 32), 10)
    loaded = body.state_dict()
    assert all(loaded[key].equal(state[key]) for key in state if not key.startswith("fc."))


def test_a_transformers_positions_follow_the_image_size():
    large = create_body(Model(name="test_vit"), (3, 160, 160), 5)
    torch.save(large.state_dict(), "vit.pt")
    small = create_body(Model(name="test_vit", weights="vit.pt"), (3, 32, 32), 5)
    assert small.blocks[0].attn.qkv.weight.equal(large.blocks[0].attn.qkv.weight)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (Model(name="resnet18"), r"conv1\.weight is \(64, 3, 7, 7\) there"),
        (Model(name="cifar_resnet34"), r"layer1\.2\.conv1\.weight has no place"),
        (Model(name="small_cnn"), r"conv1\.weight is missing"),
        (None, "damaged"),
    ],
)
def test_weights_that_do_not_fit_are_refused(network, message):
    Path("w.pt").write_text("junk")
    if network:
        torch.save(create_body(network, (3, 32, 32), 10).state_dict(), "w.pt")
    with pytest.raises(UserError, match=message):
        create_body(Model(name="resnet18", stem="cifar", weights="w.pt"), (3, 32, 32), 10)


@pytest.mark.parametrize("step", ["write_json", "write_review"])
def test_a_stopped_audit_never_pairs_new_findings_with_the_old_model(step, cli, monkeypatch):
    photo_folder("set")
    assert cli("audit", "set", *LOCAL)[0] == 0
    Path("set/red").rename("set/scarlet")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(audit_command, step, lambda *_: 1 / 0)
        cli("audit", "set", *LOCAL)
    assert "was stopped before it saved a model" in cli("predict", "audit", "set/blue")[1]
    assert "red" in load_model("audit/checkpoints/model.previous.pt").classes
    assert cli("audit", "set", *LOCAL)[0] == 0 and "scarlet" in load_model("audit").classes
    assert not Path("audit/checkpoints/model.previous.pt").exists()


@pytest.mark.parametrize("method", ["sieve", "standard"])
def test_an_audit_of_a_run_reads_its_manifest(method, cli, monkeypatch):
    photo_folder("set", each=20)
    run(*PHOTOS, f"method.name={method}")
    photo("red", 99).save("set/red/new.png")
    monkeypatch.setattr(folder_source, "usable_images", None)
    assert cli("audit", "run", *LOCAL)[0] == 0
    assert len(rows_of("audit/issues.csv")) == 60
    assert "judges that run's samples" in cli("audit", "run", "data.subset=10")[1]


def test_a_search_notices_an_edit_of_its_network(network_file, cli):
    search = "search", "data.name=digits", "data.subset=100", "trainer.max_epochs=1"
    search += "model.name=net.py:create", "--candidate", "[]"
    assert cli(*search)[0] == 0 and "0 of 1 candidates" in cli(*search)[1]
    Path("net.py").write_text(NETWORK.replace("relu", "tanh"))
    assert "has changed" in cli(*search)[1]
    assert "1 of 1 candidates" in cli(*search, "on_code_change=restart")[1]


def test_a_stopped_run_does_not_need_its_list():
    lines = (f"{file},{file.parent.name}" for file in sorted(photo_folder("set").glob("*/*")))
    Path("list.csv").write_text("\n".join(["path,label", *lines]))
    settings = *PHOTOS, "data.root=list.csv"
    run(*settings, "output_dir=unbroken")
    stopped(*settings)
    Path("list.csv").unlink()
    assert_same_run(run(*settings)["output_dir"], "unbroken")

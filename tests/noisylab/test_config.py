import ast
import shlex
from pathlib import Path

import pytest
from helpers import ROOT, finish, start

from lightning_modules.registry import METHODS
from noisylab.config.loading import SHIPPED, flattened, load
from noisylab.config.resolving import resolve
from noisylab.config.yaml_text import to_yaml
from noisylab.errors import UserError


def resolved(config, *overrides):
    return flattened(resolve(load(config, overrides)).settings())


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("", (25, 0.5, 10, False, 1)),
        ("noise.rate=0.2", (0, 0.5, 10, False, 1)),
        ("noise.rate=0.3", (0, 0.5, 10, False, 1)),
        ("noise.rate=0.9", (50, 0.6, 10, False, 5)),
        ("noise.kind=asymmetric", (0, 0.5, 10, True, 1)),
        ("noise.kind=human", (0, 0.5, 10, True, 1)),
        ("data.name=cifar100 noise.rate=0.2", (25, 0.5, 30, False, 1)),
        ("data.name=cifar100 noise.kind=asymmetric", (150, 0.5, 30, True, 1)),
        ("data.name=cifar100 noise.kind=instance", (25, 0.5, 30, True, 1)),
        ("data.name=mnist trainer.max_epochs=50", (25, 0.5, 5, False, 1)),
        ("data.name=cifar100 trainer.max_epochs=20", (150, 0.5, 2, False, 1)),
        ("trainer.max_epochs=4", (25, 0.5, 1, False, 1)),
        ("trainer.max_epochs=4 method.warmup_epochs=3", (25, 0.5, 3, False, 1)),
        ("trainer.max_epochs=600", (25, 0.5, 10, False, 1)),
        ("noise.rate=0.2 method.lambda_u=7 method.warmup_epochs=0", (7, 0.5, 0, False, 1)),
    ],
)
def test_dividemix_presets(overrides, expected):
    settings = resolved("dividemix_cutmix_autoaug.yaml", *overrides.split())
    keys = "lambda_u", "threshold", "warmup_epochs", "confidence_penalty", "loss_history"
    assert tuple(settings[f"method.{key}"] for key in keys) == expected
    assert settings["method.warmup_augment"] == ["crop", "flip"][: 2 - ("mnist" in overrides)]


@pytest.mark.parametrize(
    ("config", "data", "expected"),
    [
        ("standard", "mnist", ("resnet18", 64, 0.001, 5e-4, 100, 50)),
        ("standard", "cifar100", ("resnet18", 64, 0.02, 5e-4, 200, 100)),
        ("dividemix", "cifar10", ("preact_resnet18", 64, 0.02, 5e-4, 300, 150)),
        ("dividemix", "clothing1m", ("resnet50.tv_in1k", 32, 0.002, 1e-4, 80, 40)),
    ],
)
def test_published_recipes(config, data, expected):
    settings = resolved(f"{config}.yaml", f"data.name={data}")
    keys = "model.name data.batch_size optimizer.lr optimizer.weight_decay trainer.max_epochs"
    assert tuple(settings[key] for key in [*keys.split(), "optimizer.drop_epoch"]) == expected


def test_sieve_is_told_nothing_about_the_noise():
    def apart_from_noise(*noise):
        return {
            k: v for k, v in resolved("sieve.yaml", *noise).items() if not k.startswith("noise.")
        }

    for noise in ("noise.rate=0.9", "noise.kind=asymmetric", "noise.kind=human", "noise.kind=none"):
        assert apart_from_noise(noise) == apart_from_noise()


@pytest.mark.parametrize("config", sorted(path.name for path in SHIPPED.glob("*.yaml")))
def test_a_saved_config_resolves_to_itself(config):
    settings = resolve(load(config)).settings()
    Path("saved.yaml").write_text(to_yaml(settings))
    assert resolve(load("saved.yaml")).settings() == settings


@pytest.mark.parametrize(
    "text", ["010", "009", "1.10", "1e3", "no", "0x1F", "1:30", "2024-01-01", "é"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_names_stay_as_typed_and_numbers_are_decimal(text, encoding):
    lines = f"seed: 010\ndata:\n  name: folder\n  root: {text}\nnoise: {{kind: matrix, rate: 1e-1}}"
    Path("mine.yaml").write_text(f"# café\n{lines}\nnoise.map:\n  {text}: {text}", encoding)
    for _ in range(2):
        settings = resolved("mine.yaml")
        keys = "seed", "noise.rate", "data.root", "noise.map"
        assert [settings[key] for key in keys] == [10, 0.1, text, {text: text}]
        Path("mine.yaml").write_text(to_yaml(resolve(load("mine.yaml")).settings()), "utf-8")
    assert load(None, ["seed=010", "noise.map={010: 012}"]) == {
        "seed": 10,
        "noise": {"map": {"010": "012"}},
    }


@pytest.mark.parametrize("config", sorted(path.name for path in SHIPPED.glob("*.yaml")))
@pytest.mark.parametrize("data", ["digits", "mnist", "folder", "arrays"])
def test_no_built_in_config_flips_what_a_mirror_could_change(config, data):
    own = f"data.name={data}", "noise.rate=0.2"
    assert "flip" not in str(resolved(config, *own))
    if config.startswith(("dividemix", "sieve")):
        assert "flip" in resolved(config, *own, "data.mirror=true")["augment"]


def test_files_as_people_write_them():
    text = "\ufeffextends: dividemix.yaml\r\nnoise.rate: 0.8\r\noptimizer: {lr: 1e-3}\r\n"
    Path("mine.yaml").write_bytes(text.encode())
    settings = resolved("mine.yaml", "output_dir=007", "augment=[crop,{cutout: {size: 8}}]")
    assert (settings["noise.rate"], settings["optimizer.lr"]) == (0.8, 0.001)
    assert (settings["name"], settings["output_dir"]) == ("mine", "007")
    assert settings["augment"] == ["crop", {"cutout": {"size": 8}}, "mixup"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("noise.rat=0.2", "Unknown key noise.rat. Did you mean noise.rate?"),
        ("lr=0.1", "Did you mean optimizer.lr?"),
        ("noise.rate=50", "noise.rate: it should be less than or equal to 1"),
        ("noise.rate=nan", "noise.rate"),
        ("data.name=cifar", "Did you mean cifar10?"),
        ("method.name=divide", "Did you mean dividemix?"),
        ("method=sieve", "method.name="),
        ("method.lambda_u=1", "not a setting of the standard method"),
        ("augment=[crop,autoaug]", "Did you mean autoaugment?"),
        ("augment=crop", "must be a list"),
        ("augment=[crop", "cannot be read"),
        ("'augment=[{crop: {pad: 1}}]'", "Did you mean padding?"),
        ("model.name=resnet81", "is unknown"),
        ("noise.kind=asymmetric", "is defined for cifar10 and cifar100, not for digits"),
        ("noise.kind=none noise.rate=0.2", "has no effect"),
        ("noise.kind=file", "needs noise.path"),
        ("noise.kind=file noise.path=gone.csv", "does not exist"),
        ("data.name=arrays data.root=gone.npz", "is not a file"),
        ("data.mean=[0,0]", "one for each channel"),
        ("trainer.devices=3 trainer.accelerator=cpu", "choose a multiple of 3"),
        ("method.name=elr augment=[mixup]", "does not mix samples"),
        ("method.name=jocor noise.kind=none", "method.noise_rate needs a value"),
        ("method.name=gone.py:Mine", "gone.py does not exist"),
        ("method.name=no.such.module:Mine", "There is no module"),
        ("method.name=json:loads", "not a subclass"),
        ("optimizer.min_lr=0.001", "has no effect with optimizer.schedule=step"),
        ("optimizer.name=adam optimizer.nesterov=true", "is for SGD"),
        ("data.holdout=0.1", "data.holdout has no effect"),
        ("data.label_column=x", "has no effect on digits"),
        ("data.resident_gib=9", "has no effect on digits"),
        ("trainer.patience=3", "needs validation images"),
        ("trainer.callbacks=[builtins:dict]", "is not a Lightning Callback"),
        ("seed", "not an override"),
        ("--config gone.yaml", "does not exist"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(arguments, message, cli):
    status, output = cli("train", "--config", "demo.yaml", *shlex.split(arguments))
    assert status == 1 and message in output
    assert len(output.splitlines()) == 1
    assert not Path("runs").exists()


def test_suggestions_are_keys_that_apply():
    for method, suggested in (("dividemix", True), ("standard", False)):
        with pytest.raises(UserError) as error:
            resolved(None, f"method.name={method}", "lambda_u=1")
        assert ("method.lambda_u" in str(error.value)) == suggested


def test_a_config_error_does_not_load_torch():
    output = finish(start("-X", "importtime", "-m", "train", "noise.rate=2"), status=1)
    assert "noisylab.config" in output and "torch" not in output


def test_no_source_file_but_the_registry_names_a_method():
    """A method may build on the one that its paper builds on."""
    packages = "augment", "datamodules", "lightning_modules", "noisylab"
    sources = [path for package in packages for path in (ROOT / package).rglob("*.py")]
    for path in sources:
        if path.parent.name != "methods" and path != ROOT / "lightning_modules/registry.py":
            nodes = list(ast.walk(ast.parse(path.read_bytes())))
            assert not {n.value for n in nodes if isinstance(n, ast.Constant)} & set(METHODS), path
            assert not [n for n in nodes if ".methods" in str(getattr(n, "module", ""))], path

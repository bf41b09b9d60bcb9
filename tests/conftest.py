import os
import shutil
from contextlib import nullcontext
from pathlib import Path

# Before torch or wandb load: tests run side by side, and nothing may reach a network.
os.environ.update(OMP_NUM_THREADS="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ.pop("WANDB_API_KEY", None)

import pytest
import torch

from noisylab.testing.stand_in_gpu import stand_in_gpu


@pytest.fixture(autouse=True)
def some_gpu(request):
    """Tests marked `gpu` run on a real one if there is one, and otherwise on the stand-in."""
    needed = request.node.get_closest_marker("gpu") and not torch.cuda.is_available()
    with stand_in_gpu() if needed else nullcontext():
        yield


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Every test works in its own folder, with its own caches."""
    monkeypatch.chdir(tmp_path)
    for name in ("NOISYLAB_CACHE", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".cache"))
    monkeypatch.setenv("NETRC", str(tmp_path / ".cache" / "netrc"))
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and returns its exit status and all that it said."""
    from noisylab.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code or 0, "".join(capsys.readouterr())

    return run


@pytest.fixture
def page():
    """A real browser's page, on which a script error or a request to any host fails the test."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=quiet)
        page, problems = browser.new_context(offline=True).new_page(), []
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda r: r.url.startswith("http") and problems.append(r.url))
        yield page
        browser.close()
    assert problems == []


@pytest.fixture
def review(page):
    """Audits a path with a tiny network, and opens its page."""
    from helpers import LOCAL

    from noisylab.audit import audit

    def open_page(path="set", *overrides):
        local = [key for key in LOCAL if not (str(path).endswith(".npz") and "size" in key)]
        audit(path, overrides=[*local, *overrides])
        page.goto(Path("audit/review.html").resolve().as_uri())

    return open_page


@pytest.fixture
def firefox(tmp_path):
    """Through Mozilla's own driver, since Playwright needs a patched Firefox."""
    from helpers import free_port

    if (program := shutil.which("firefox-esr") or shutil.which("firefox")) is None:
        pytest.skip("needs Firefox")
    driver = pytest.importorskip("marionette_driver.marionette")
    options = {"headless": True, "workspace": str(tmp_path), "gecko_log": str(tmp_path / "log")}
    browser = driver.Marionette(bin=program, port=free_port(), **options)
    try:
        browser.start_session()
        yield browser
    finally:
        browser.cleanup()

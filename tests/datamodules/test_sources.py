import gzip
import hashlib
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from helpers import clothing_layout
from torchvision.datasets import MNIST

from datamodules.errors import DataError
from datamodules.sources import cifar, clothing1m, mnist


@pytest.fixture
def mirror(monkeypatch):
    """A loopback server with a tiny MNIST. Gives the list of paths asked for."""
    Path("served").mkdir()
    resources, asked = [], []
    for name, _ in MNIST.resources:
        pixels = struct.pack(">4i", 2051, 3, 28, 28) + bytes(3 * 784)
        content = gzip.compress(
            pixels if "images" in name else struct.pack(">2i3B", 2049, 3, 7, 8, 9)
        )
        Path("served", name).write_bytes(content)
        resources.append((name, hashlib.md5(content).hexdigest()))

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            if self.command == "GET":
                asked.append(self.path)

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory="served"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
    monkeypatch.setattr(MNIST, "resources", resources)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield asked
    server.shutdown()
    server.server_close()


def test_runs_that_start_together_download_once(mirror):
    with ThreadPoolExecutor(3) as pool:
        loaded = list(pool.map(mnist.load, [Path("data")] * 3))
    assert [data.train.labels.tolist() for data in loaded] == [[7, 8, 9]] * 3
    together = len(mirror)
    mnist.load(Path("alone"))
    assert len(mirror) == 2 * together


def test_a_failed_download_or_damaged_file_is_explained(mirror):
    mnist.load(Path("data"))
    Path("data/MNIST/raw/train-images-idx3-ubyte").write_bytes(b"junk")
    with pytest.raises(DataError, match="damaged"):
        mnist.load(Path("data"))
    Path("served", MNIST.resources[0][0]).unlink()
    with pytest.raises(DataError, match="could not be downloaded"):
        mnist.load(Path("elsewhere"))


def test_a_local_cifar_is_used_and_says_so():
    images, labels = np.zeros((10, 32, 32, 3), np.uint8), np.arange(10)
    np.savez(
        "cifar10.npz",
        train_images=images,
        train_labels=labels,
        test_images=images,
        test_labels=labels,
    )
    assert "local copy cifar10.npz" in cifar.load_cifar10(Path()).origin
    Path("cifar10.npz").write_bytes(Path("cifar10.npz").read_bytes()[:5000])
    with pytest.raises(DataError, match="damaged"):
        cifar.load_cifar10(Path())


def test_clothing1m_names_what_is_missing():
    root = clothing_layout("set", each=40)
    (root / "images/0/05,77.jpg").unlink()
    data = clothing1m.load(root)
    assert (len(data.train), len(data.val), list(data.skipped)) == (
        119,
        120,
        ["images/0/05,77.jpg"],
    )
    with (root / "noisy_train_key_list.txt").open("a") as file:
        file.write("".join(f"\nimages/0/{n}unlabelled.jpg" for n in range(5)))
    with pytest.raises(DataError, match=r"unlabelled\.jpg: no valid label"):
        clothing1m.load(root)
    (root / "clean_label_kv.txt").unlink()
    with pytest.raises(DataError, match=r"lacks clean_label_kv\.txt.*github"):
        clothing1m.load(root)


def test_a_million_lines_become_two_tensors():
    root = clothing_layout("set", each=1)
    keys = [f"images/{n // 1000}x/{n % 1000},1.jpg" for n in range(1_000_000)]
    (root / "images/0x").mkdir()
    for key in keys[:1000]:
        (root / key).touch()
    for folder in range(1, 1000):
        (root / f"images/{folder}x").symlink_to("0x")
    (root / "noisy_train_key_list.txt").write_text("\n".join(keys))
    (root / "noisy_label_kv.txt").write_text("\n".join(f"{k} {n % 3}" for n, k in enumerate(keys)))
    train = clothing1m.load(root).train
    assert (len(train), train.paths[765_432], train.labels[765_433]) == (10**6, keys[765_432], 1)
    assert sum(tensor.nbytes for tensor in vars(train.paths).values()) < 35 * 10**6


@pytest.mark.parametrize("bare_lists", ["none", "*_key_list.txt", "*.txt"])
@pytest.mark.parametrize("bare_folders", [False, True])
def test_clothing1m_loads_with_or_without_the_images_prefix(bare_lists, bare_folders):
    root = clothing_layout("set")
    expected = clothing1m.load(root).train
    pixels = expected.images.read(np.arange(36))[0]
    for file in root.glob(bare_lists):
        file.write_text(file.read_text().replace("images/", ""))
    if bare_folders:
        (root / "images/0").rename(root / "0")
        (root / "images").rmdir()
    train = clothing1m.load(root).train
    assert np.array_equal(train.labels, expected.labels)
    assert np.array_equal(train.images.read(np.arange(36))[0], pixels)

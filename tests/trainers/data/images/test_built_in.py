"""torchvision's own download and reading code, on small made-up sets served on loopback."""

import gzip
import hashlib
import pickle
import struct
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from torchvision import datasets

from helpers import stripes
from phylon import InputError
from phylon.interfaces.data_source import Sources
from phylon_trainers.data.images import dataset
from phylon_trainers.data.images.settings import ImageSettings


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setenv("PHYLON_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None  # torchvision hangs up on its first request
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def publish(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)
    return Path(name).name, hashlib.md5(content).hexdigest()


def read(name):
    return dataset.read(Sources(name), ImageSettings())


def test_digits():
    data = read("digits")
    assert (len(data.train), len(data.valid), len(data.test)) == (1295, 143, 359)
    assert (data.shape, data.train.classes) == ((1, 8, 8), list(range(10)))


@pytest.mark.parametrize(
    ("name", "source", "classes"),
    [
        ("mnist", datasets.MNIST, [0, 1, 2]),
        ("fashion-mnist", datasets.FashionMNIST, ["T-shirt/top", "Trouser", "Pullover"]),
    ],
)
def test_the_mnist_family(url, monkeypatch, name, source, classes):
    resources = []
    for prefix, count in (("train", 30), ("t10k", 6)):
        images, labels = stripes(count, side=28, channels=1, seed=count)
        for kind, content in {
            "images-idx3": struct.pack(">4i", 2051, count, 28, 28) + images.tobytes(),
            "labels-idx1": struct.pack(">2i", 2049, count) + bytes(labels.tolist()),
        }.items():
            resources.append(publish(f"{prefix}-{kind}-ubyte.gz", gzip.compress(content)))
    monkeypatch.setattr(source, "mirrors", [url])
    monkeypatch.setattr(source, "resources", resources)

    data = read(name)
    assert (data.shape, data.train.classes, len(data.train)) == ((1, 28, 28), classes, 27)
    assert (data.test.images == images[data.test.names]).all()
    assert (data.test.labels == labels[data.test.names]).all()


@pytest.mark.parametrize(
    ("name", "source"), [("cifar10", datasets.CIFAR10), ("cifar100", datasets.CIFAR100)]
)
def test_the_cifar_family(url, monkeypatch, name, source):
    folder, key = source.base_folder, source.meta["key"]
    for split, count in (("train", 30), ("test", 6)):
        images, labels = stripes(count, side=32, seed=count)
        batch = {"data": images.transpose(0, 3, 1, 2).reshape(count, -1), "labels": labels.tolist()}
        monkeypatch.setattr(
            source, f"{split}_list", [publish(f"{folder}/{split}", pickle.dumps(batch))]
        )
    _, md5 = publish(f"{folder}/meta", pickle.dumps({key: ["x", "y", "z"]}))
    with tarfile.open("set.tar.gz", "w:gz") as archive:
        archive.add(folder)
    monkeypatch.setattr(source, "meta", {"filename": "meta", "key": key, "md5": md5})
    monkeypatch.setattr(source, "url", url + "set.tar.gz")
    monkeypatch.setattr(source, "tgz_md5", hashlib.md5(Path("set.tar.gz").read_bytes()).hexdigest())

    data = read(name)
    assert (data.shape, data.train.classes) == ((3, 32, 32), ["x", "y", "z"])
    assert (data.test.images == images[data.test.names]).all()


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_a_failed_download_gives_its_cause(url, monkeypatch, name):
    monkeypatch.setattr(datasets.MNIST, "mirrors", [url])
    monkeypatch.setattr(datasets.CIFAR10, "url", url + "missing")
    with pytest.raises(InputError, match=f"{name} could not be downloaded.*404.*PHYLON_DATA"):
        read(name)

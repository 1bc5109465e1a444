"""When the family is the default, and where its weights come from."""

import socket
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import constants

import phylon
from photos import BACKBONE, album
from phylon.config.checking import family_for
from phylon_trainers.pretrained import hub


@pytest.fixture
def online(monkeypatch):
    monkeypatch.setattr(hub, "available", lambda: list(hub.DEFAULTS.values()))


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """The hub is at a port that refuses connections, and nothing has been downloaded."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setattr(hub, "hf_hub_url", lambda *_, **__: url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        hub.available.cache_clear()
        yield
        hub.available.cache_clear()


@pytest.mark.parametrize(
    ("side", "settings", "family"),
    [
        (64, {}, "pretrained"),
        (64, {"strategy": "greedy", "population": 4, "max_params": 1e6}, "pretrained"),
        (64, {"strategy": "aging", "family": "pretrained"}, "pretrained"),
        (48, {"backbones": BACKBONE}, "pretrained"),
        (48, {"task": "regression"}, "pretrained"),
        (48, {}, "cnn"),
        (64, {"strategy": "sdag"}, "cnn"),
        (64, {"image_size": 32}, "cnn"),
        (64, {"max_params": 50_000}, "cnn"),
        (64, {"final_epochs": 20}, "cnn"),
        (64, {"final_flip": False}, "cnn"),
        (64, {"start_depth": 32}, "cnn"),
    ],
)
def test_it_is_the_default_for_photos(side, settings, family, online):
    assert family_for(str(album("photos/train", range(4), side=side).parent), settings) == family


@pytest.mark.parametrize(("side", "family"), [(64, "pretrained"), (32, "cnn")])
def test_lists_and_arrays_are_judged_by_their_images_too(side, family, online, tmp_path):
    album("photos", range(4), side=side)
    (tmp_path / "list.csv").write_text("file,label\nphotos/a/0.png,a\nphotos/b/1.png,b\n")
    np.savez("all.npz", images=np.zeros((4, side, side), np.uint8), labels=[0, 1, 0, 1])
    assert [family_for(str(tmp_path / name)) for name in ("list.csv", "all.npz")] == [family] * 2


def test_small_images_never_ask_the_hub(monkeypatch):
    monkeypatch.setattr(hub, "available", None)
    assert family_for("digits") == family_for("cifar10") == "cnn"


def test_without_the_hub_photos_are_learned_from_scratch(offline, caplog):
    photos = album("photos", range(12), side=64)
    assert family_for(str(photos)) == "cnn"
    assert "Cannot get timm/mobilenetv3_large_100.ra_in1k" in caplog.text
    with pytest.raises(phylon.InputError, match="hub cannot be reached"):
        phylon.evolve(photos, family="pretrained")


def test_a_named_model_is_pinned_and_its_file_is_checked():
    [weights] = hub.chosen([BACKBONE.partition(".")[0]])
    assert weights.entry == f"{BACKBONE}@{weights.revision}"
    assert hub.chosen([weights.entry]) == [weights]
    assert hub.path_of(weights).name == "model.safetensors"
    with pytest.raises(phylon.PhylonError, match="is not the expected file"):
        hub.path_of(replace(weights, sha256="0" * 64))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("resnet_18", "Did you mean 'resnet18'"),
        ("resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("hf-hub:someone/else", "Unknown timm model"),
        ("resnet18=weights.pth", "expected a .safetensors file"),
        ("resnet18=weights.safetensors", "cannot be loaded as resnet18"),
        ("resnet18=weights.safetensors,resnet18=weights.safetensors", "each model once"),
    ],
)
def test_unusable_backbones_are_refused(entry, message, tmp_path):
    for suffix in ("pth", "safetensors"):
        (tmp_path / f"weights.{suffix}").write_text("no weights")
    with pytest.raises(phylon.InputError, match=message):
        phylon.evolve(album("photos", range(12)), backbones=entry, mlflow=False)

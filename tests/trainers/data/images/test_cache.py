"""Images that are decoded into the cache are the same as those that are decoded into memory."""

import os
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

from photos import album, photo, put
from phylon.errors import InfrastructureError
from phylon.executors.dask.serialization import Delivered, RemoteCall, pack
from phylon.interfaces.data_source import Sources
from phylon_trainers.data.cache import Cache
from phylon_trainers.data.images import dataset, mapped
from phylon_trainers.data.images.pictures import FilePictures
from phylon_trainers.data.images.settings import ImageSettings


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "PART_BYTES", 3 * 32 * 32 * 3)
    return Cache(tmp_path / "cache")


def read(folder, cache=None):
    return dataset.read(Sources(str(folder)), ImageSettings(), cache)


def assert_same(found, expected):
    assert found.summary() == expected.summary()
    for split, images in found.splits.items():
        assert isinstance(images.images, mapped.MappedImages)
        np.testing.assert_array_equal(images.images, expected.splits[split].images, strict=True)


@pytest.mark.parametrize("kind", ["colour", "grey", "some grey", "some deep", "damaged"])
def test_they_equal_those_in_memory(kind, cache):
    folder = album("photos", range(24))
    for at, path in enumerate(sorted(folder.glob("*/*"))):
        if kind == "grey" or (kind == "some grey" and at < 7):
            put(path, photo(at + 100).convert("L").convert("RGB" if at % 5 == 4 else "L"))
        elif kind == "some deep" and at > 13:
            put(path, Image.fromarray(np.asarray(photo(at + 100))[..., 0].astype(np.uint16) * 16))
        elif kind == "damaged" and at in (0, 1, 2, 7):
            path.write_bytes(b"no image")
    for _ in ("decoding", "from the cache"):
        assert_same(read(folder, cache), read(folder))


def test_a_second_reading_decodes_only_what_has_changed(cache, monkeypatch):
    folder, decoded, decode = album("photos", range(24), ".bmp"), [], FilePictures._decode
    read(folder, cache)
    monkeypatch.setattr(
        FilePictures, "_decode", lambda *given: decoded.append(given[1]) or decode(*given)
    )
    read(folder, cache)
    assert decoded == []

    before = (path := folder / "a" / "0.bmp").stat()
    put(path, photo(99))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` does
    found = read(folder, cache)
    assert path in decoded
    assert len(decoded) == 3
    assert_same(found, read(folder))


def test_a_file_that_could_not_be_read_once_is_tried_again(cache, monkeypatch, caplog):
    folder, decode = album("photos", range(24)), FilePictures._decode

    def failing(self, path, *rest):
        if path.name == "4.png":
            raise OSError("the server is away")
        return decode(self, path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(FilePictures, "_decode", failing)
        for _ in range(2):
            assert sum(map(len, read(folder, cache).splits.values())) == 23
    assert caplog.text.count("4.png: the server is away") == 2
    assert_same(read(folder, cache), read(folder))


def test_damaged_files_in_the_cache_are_made_again(cache):
    read(folder := album("photos", range(24)), cache)
    for at, path in enumerate(cache.folder.iterdir()):
        path.write_bytes(path.read_bytes()[: (0, 60, -3)[at % 3]])
    assert_same(read(folder, cache), read(folder))


def test_workers_get_paths_and_a_cluster_gets_each_file_once(cache, tmp_path):
    data = read(album("photos", range(24)), cache)
    sets = data.train.images, data.valid.images
    expected = [np.asarray(each) for each in sets]
    sent = pickle.dumps(sets)
    assert len(sent) < expected[0].nbytes / 4
    received = [pickle.loads(sent)]

    packed, parts = pack(RemoteCall(print, (*sets, np.arange(9000))))
    assert len(parts) == 2 + len(sets[0].parts)
    for name, content in parts.items():
        (tmp_path / name).write_bytes(content)
    shutil.rmtree(cache.folder)  # a cluster's worker has no access to it
    *images, array = pickle.loads(pickle.dumps(Delivered(packed, tmp_path))).arguments
    assert array.tolist() == [*range(9000)]
    for found in (*received, images):
        for own, wanted in zip(found, expected, strict=True):
            np.testing.assert_array_equal(own, wanted)
    with pytest.raises(InfrastructureError, match="Cannot read the decoded images"):
        pickle.loads(sent)

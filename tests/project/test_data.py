import functools
import gzip
import hashlib
import http.server
import socket
import struct
import threading

import numpy as np
import pytest

from sweeps import SweepError
from tasks import data, mnist
from tasks.audit import audit
from tasks.train import train

SIZES = {"samples": 1000, "features": 8, "classes": 3, "split": [70, 15, 15], "seed": 1}


def idx(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    )


@pytest.fixture
def files():
    """Images of 2 x 2 pixels, in which the brightest pixel's place is the label."""
    random, contents = np.random.default_rng(0), {}
    for prefix, count in (("train", 300), ("t10k", 40)):
        labels = random.integers(4, size=count)
        images = random.integers(50, size=(count, 4)) + 205 * np.eye(4)[labels]
        contents[f"{prefix}-images-idx3-ubyte"] = idx(images.reshape(count, 2, 2))
        contents[f"{prefix}-labels-idx1-ubyte"] = idx(labels)
    return contents


def write(folder, files, zipped=False):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / (f"{name}.gz" if zipped else name)).write_bytes(
            gzip.compress(content) if zipped else content
        )
    return str(folder)


def test_the_synthetic_task_depends_on_its_seed_alone():
    first, again, other = (data.load("synthetic", **SIZES | {"seed": seed}) for seed in (1, 1, 2))
    assert first.checksum() == again.checksum() != other.checksum()


def test_the_split_has_the_sizes_asked_for():
    def sizes(samples, split):
        dataset = data.load("synthetic", **SIZES | {"samples": samples, "split": split})
        return {name: len(part.labels) for name, part in dataset.splits.items()}

    assert sizes(65_536, [70, 15, 15]) == {"training": 45_876, "validation": 9830, "test": 9830}
    assert sizes(700, [6, 0, 1]) == {"training": 600, "test": 100}


def test_a_folder_is_read_zipped_or_not_and_can_be_learnt(tmp_path, files, new_stage):
    plain, zipped = write(tmp_path / "plain", files), write(tmp_path / "zipped", files, zipped=True)
    assert data.load(plain, **SIZES).checksum() == data.load(zipped, **SIZES).checksum()
    new_stage()
    assert train(data=zipped, batch_size=10)["layer_sizes"] == "4-64-4"
    assert audit()["test_accuracy"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-1], "promises 40 bytes, and 39 follow"),
        (lambda content: gzip.compress(content)[:-9], "is damaged"),
        (lambda content: b"", "is damaged"),
        (lambda content: b"<html>", "is not an IDX file"),
        (lambda content: idx(np.zeros(39)), "39 t10k labels"),
        (lambda content: idx(np.zeros((40, 2))), "list of whole numbers"),
    ],
)
def test_a_bad_file_is_named(tmp_path, files, change, message):
    files["t10k-labels-idx1-ubyte"] = change(files["t10k-labels-idx1-ubyte"])
    with pytest.raises(SweepError, match=message):
        data.load(write(tmp_path, files), **SIZES)


def test_a_missing_folder_or_file_is_named(tmp_path):
    with pytest.raises(SweepError, match=r"no folder .*'synthetic', 'mnist'"):
        data.load(str(tmp_path / "nowhere"), **SIZES)
    with pytest.raises(SweepError, match="has no train-images-idx3-ubyte"):
        data.load(str(tmp_path), **SIZES)


@pytest.fixture
def mirror(tmp_path, files, monkeypatch):
    """A local server in place of the mirror. It gives the list of the paths that were asked for."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=write(tmp_path / "mirror", files, zipped=True))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MNIST_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(
            mnist, "SHA256", {name: hashlib.sha256(files[name]).hexdigest() for name in mnist.SHA256}
        )
        yield requests
        server.shutdown()


def test_mnist_is_downloaded_once_however_many_runs_ask_at_once(mirror):
    threads = [threading.Thread(target=mnist.fetch) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(data.load("mnist", **SIZES).splits["training"].labels) == 300
    assert len(mirror) == 4


def test_a_damaged_cache_is_mended(mirror, files):
    path = mnist.fetch() / "t10k-labels-idx1-ubyte"
    path.write_bytes(path.read_bytes()[:-1] + b"\x09")
    mnist.fetch()
    assert path.read_bytes() == files[path.name]
    assert mirror[4:] == [f"/{path.name}.gz"]


def test_a_download_with_another_checksum_is_not_kept(mirror, tmp_path):
    write(tmp_path / "mirror", {"train-images-idx3-ubyte": idx(np.zeros((300, 2, 2)))}, zipped=True)
    with pytest.raises(SweepError, match="checksum differs"):
        mnist.fetch()
    assert not list((tmp_path / "cache").rglob("train-*"))


def test_offline_the_other_two_kinds_of_data_are_offered(mirror, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MNIST_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(SweepError, match=r"could not download.*data=synthetic.*data=FOLDER"):
            data.load("mnist", **SIZES)

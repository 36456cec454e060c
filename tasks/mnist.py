"""MNIST (LeCun, Cortes and Burges; CC BY-SA 3.0), downloaded once for each machine."""

import fcntl
import gzip
import hashlib
import http.client
import os
import urllib.request
import zlib
from pathlib import Path

from sweeps import SweepError

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist"
# Of the unzipped files: mirrors compress them differently.
SHA256 = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
ALTERNATIVES = (
    "Use `--set data=synthetic`, which needs no download, or `--set data=FOLDER` with the four IDX files, "
    "or name another mirror in MNIST_URL."
)


def fetch() -> Path:
    """The cache folder, after downloading whatever is missing or damaged there."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ray-sweeps" / "mnist"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a sweep's runs start together, and one should download for all
        for name, checksum in SHA256.items():
            path = folder / name
            if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != checksum:
                partial = path.with_suffix(".partial")
                partial.write_bytes(_download(name, checksum))
                partial.replace(path)
    return folder


def _download(name: str, checksum: str) -> bytes:
    url = f"{(os.environ.get('MNIST_URL') or MIRROR).rstrip('/')}/{name}.gz"
    print(f"Downloading {url}")
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            content = gzip.decompress(response.read())
    except (OSError, EOFError, ValueError, zlib.error, http.client.HTTPException) as error:
        raise SweepError(f"could not download {url} ({error}). {ALTERNATIVES}") from None
    if hashlib.sha256(content).hexdigest() != checksum:
        raise SweepError(f"{url} is not MNIST's file: its checksum differs. {ALTERNATIVES}")
    return content

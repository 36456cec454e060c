"""Classification data: a seeded synthetic task, MNIST, or any folder of IDX files."""

import gzip
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweeps import SweepError

CLUSTERS_PER_CLASS = 4
IDX_PREFIXES = {"training": "train", "test": "t10k"}
IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class Split(NamedTuple):
    inputs: NDArray[Any]  # a row a sample, as stored: divide by the dataset's `scale`
    labels: NDArray[np.int64]


@dataclass(frozen=True)
class Dataset:
    splits: dict[str, Split]  # "training", "test", and "validation" if there is one
    features: int
    classes: int
    scale: int = 1

    def checksum(self) -> str:
        """Tells whether two processes, perhaps on two machines, read the same data."""
        value = 0
        for split in self.splits.values():
            for array in split:
                value = zlib.crc32(np.ascontiguousarray(array).data, value)
        return f"crc32:{value:08x}"


def load(
    data: str, *, samples: int, features: int, classes: int, split: Sequence[float], seed: int
) -> Dataset:
    """The keyword arguments shape the synthetic task only."""
    if data == "synthetic":
        return synthetic(samples, features, classes, split, seed)
    if data == "mnist":
        from tasks.mnist import fetch

        return read_folder(fetch())
    folder = Path(str(data)).expanduser()
    if not folder.is_dir():
        raise SweepError(
            f"`data` is '{data}', but there is no folder {folder.absolute()} on this machine. "
            "Use 'synthetic', 'mnist', or a folder of IDX files, absolute or relative to the project."
        )
    return read_folder(folder)


def synthetic(samples: int, features: int, classes: int, split: Sequence[float], seed: int) -> Dataset:
    """Overlapping Gaussian clusters, several to a class, so that a hidden layer helps."""
    sizes = _split_sizes(samples, split)
    random = np.random.default_rng([seed, 1])
    clusters = classes * CLUSTERS_PER_CLASS
    # Centres lie about 6 noise deviations apart, however many features there are.
    centres = (random.standard_normal((clusters, features)) * (18 / features) ** 0.5).astype(np.float32)
    splits = {}
    for name, size in sizes.items():
        cluster = random.integers(clusters, size=size)
        inputs = random.standard_normal((size, features), dtype=np.float32)
        inputs += centres[cluster]
        inputs *= 0.25  # near the size of MNIST's pixels, so that one learning rate suits both
        splits[name] = Split(inputs, cluster % classes)
    return Dataset(splits, features, classes)


def _split_sizes(samples: int, split: Sequence[float]) -> dict[str, int]:
    shares = split if isinstance(split, list | tuple) else ()
    if len(shares) != 3 or not all(isinstance(n, int | float) and n >= 0 for n in shares) or not sum(shares):
        raise SweepError(f"`split` is {split!r}. Give training, validation and test shares, as [70, 15, 15].")
    validation, test = (int(samples * share / sum(shares)) for share in shares[1:])
    sizes = {"training": samples - validation - test, "validation": validation, "test": test}
    if not (sizes["training"] and sizes["test"]):
        raise SweepError(f"{samples} samples split as {list(shares)} leave none for training or the test.")
    return {name: size for name, size in sizes.items() if size}


def read_folder(folder: Path) -> Dataset:
    splits = {}
    for name, prefix in IDX_PREFIXES.items():
        images = read_idx(_find(folder, f"{prefix}-images-idx3-ubyte"))
        labels = read_idx(_find(folder, f"{prefix}-labels-idx1-ubyte"))
        if labels.ndim != 1 or labels.dtype.kind == "f" or not len(labels) or labels.min() < 0:
            raise SweepError(f"{folder}: the {prefix} labels must be a list of whole numbers from 0.")
        if images.ndim < 2 or len(images) != len(labels):
            raise SweepError(f"{folder}: {len(labels)} {prefix} labels for images of shape {images.shape}.")
        splits[name] = Split(images.reshape(len(images), -1), labels.astype(np.int64))
    training, test = splits["training"].inputs, splits["test"].inputs
    if (training.shape[1], training.dtype) != (test.shape[1], test.dtype):
        raise SweepError(f"{folder}: the training and test images differ in size or type.")
    classes = 1 + max(int(split.labels.max()) for split in splits.values())
    return Dataset(splits, training.shape[1], classes, scale=255 if training.dtype == np.uint8 else 1)


def _find(folder: Path, name: str) -> Path:
    for stem in (name, name.replace("-idx", ".idx")):  # both spellings are in circulation
        for path in (folder / stem, folder / f"{stem}.gz"):
            if path.is_file():
                return path
    raise SweepError(f"{folder} has no {name} or {name}.gz. It needs four IDX files, named as MNIST's are.")


def read_idx(path: Path) -> NDArray[Any]:
    content = path.read_bytes()
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        zero, kind, dimensions = struct.unpack_from(">HBB", content)
        if zero or kind not in IDX_TYPES:
            raise SweepError(f"{path} is not an IDX file: it starts with {content[:4]!r}.")
        shape = struct.unpack_from(f">{dimensions}I", content, 4)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise SweepError(f"{path} is damaged ({error}). Copy or download it again.") from None
    dtype, start = np.dtype(IDX_TYPES[kind]), 4 + 4 * dimensions
    if len(content) - start != (expected := math.prod(shape) * dtype.itemsize):
        raise SweepError(
            f"{path} is damaged: it promises {expected:,} bytes, and {len(content) - start:,} follow. "
            "Copy or download it again."
        )
    return np.frombuffer(content, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("="))

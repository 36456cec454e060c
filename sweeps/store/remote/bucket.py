"""The place that a mirror's URL names, through `pyarrow.fs`.

Its files have the paths that they have in the results folder. Under `.mirror/` are the sweep that owns it, a listing
for each folder with what objects cannot hold (times, modes, links), and the checkpoints of unfinished stages.
"""

import contextlib
import json
import os
import secrets
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pyarrow import fs

from sweeps.errors import SweepError
from sweeps.node.mirror import Entry

OWNER = ".mirror/owner.json"
LISTINGS = ".mirror/listings"
VERSIONS = ".mirror/checkpoints"
TOP = "top"  # as a folder: the files beside the journal

Listing = dict[Entry, str]  # with each file's key

_PIECE = 8 << 20
_SECRET = ("secret", "token", "password", "sig", "key")


class Bucket:
    """All but making it raise OSError, as in an outage."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if "://" not in url:
            raise SweepError(
                f"{url} is no URL. Give one such as s3://bucket/sweeps/grid or file:///mnt/copies/grid."
            )
        if parts.password or any(
            word in name.lower() for name, _ in parse_qsl(parts.query) for word in _SECRET
        ):
            raise SweepError(
                "a mirror's URL is recorded, so it must hold no credentials. Put them where the storage's own tools "
                "find them, as in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        try:
            self._fs, root = fs.FileSystem.from_uri(url)
        except (OSError, ValueError, NotImplementedError) as error:
            raise SweepError(f"{url} cannot be used: {error}") from None
        self.url, self._root = url, root.rstrip("/")

    def _path(self, key: str) -> str:
        return f"{self._root}/{key.encode(errors='backslashreplace').decode()}"

    def read(self, key: str) -> bytes | None:
        with (
            contextlib.suppress(FileNotFoundError),
            self._fs.open_input_stream(self._path(key), None) as stream,
        ):
            return bytes(stream.read())
        return None

    def pieces(self, key: str) -> Iterator[bytes]:
        with self._fs.open_input_stream(self._path(key), None) as stream:
            yield from iter(lambda: stream.read(_PIECE), b"")

    def write(self, key: str, pieces: Iterable[bytes]) -> None:
        """Put an object in place. No reader sees a part of it."""
        path = draft = self._path(key)
        if self._fs.type_name in ("local", "hdfs"):  # these have real folders, and show a file while it grows
            self._fs.create_dir(path.rpartition("/")[0])
            draft = f"{path.rpartition('/')[0]}/.{secrets.token_hex(8)}.draft"
        with self._fs.open_output_stream(draft, None) as stream:
            for piece in pieces:
                stream.write(piece)
        if draft != path:
            self._fs.move(draft, path)

    def upload(self, key: str, source: str, size: int) -> None:
        """Put a file's first bytes in place. Raises FileNotFoundError if it has gone."""
        with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            self.write(key, (file.read(min(_PIECE, size - start)) for start in range(0, size, _PIECE)))

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._fs.delete_file(self._path(key))

    def is_empty(self) -> bool:
        return not self._fs.get_file_info(fs.FileSelector(self._root, allow_not_found=True))

    def owner(self) -> dict[str, Any] | None:
        return json.loads(text) if (text := self.read(OWNER)) else None

    def listing(self, folder: str) -> Listing:
        return {
            Entry(*entry): key for *entry, key in json.loads(self.read(f"{LISTINGS}/{folder}.json") or "[]")
        }

    def put_listing(self, folder: str, listing: Listing) -> None:
        self.write(
            f"{LISTINGS}/{folder}.json",
            [json.dumps([[*entry, key] for entry, key in listing.items()]).encode()],
        )

"""Where a stage's rows come from, besides what it logs itself: its `parse` and its `read`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

IN_CHECKPOINT = "{stage.checkpoint_dir}/"


class Sources(NamedTuple):
    parse: str | list[str] | None = None
    read: list[str] | None = None  # globs from the attempt's folder, or after `IN_CHECKPOINT` from that

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> Sources:
        """Return the sources that a stage's keys name, as written or as checked."""
        parse, read = (
            [value] if isinstance(value, str) else value or None for value in map(keys.get, cls._fields)
        )
        return cls(parse[0] if parse in (["csv"], ["jsonl"]) else parse, read and list(map(_plain, read)))

    def to_collect(self) -> list[str]:
        """Return the globs that must come back from a node, whatever `collect` says.

        There, a * also matches slashes.
        """
        return [pattern.removeprefix(IN_CHECKPOINT).replace("**/", "*") for pattern in self.read or ()]


def _plain(pattern: str) -> str:
    parts = [part for part in pattern.split("/") if part not in ("", ".", "{stage.dir}")]
    return "/".join(parts if parts not in ([], [IN_CHECKPOINT[:-1]]) else [*parts, "**"])

"""Progress that outlives a killed attempt."""

import os
from pathlib import Path
from typing import Any

import torch

FILE = "progress.pt"


def save(folder: Path, identity: Any, state: dict[str, Any]) -> None:
    """Whenever the process or the machine dies, the folder holds the old state or the new one, whole."""
    partial = folder / f"{FILE}.partial"
    with partial.open("wb") as file:
        torch.save({"identity": identity, "state": state}, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(folder / FILE)


def restore(folder: Path, identity: Any) -> dict[str, Any] | None:
    """The saved state, if it belongs to the same experiment: going on from another would mix the two."""
    if not (folder / FILE).exists():
        return None
    saved = torch.load(folder / FILE, map_location="cpu", weights_only=True)
    if saved["identity"] != identity:
        print(f"{folder / FILE} was made with other settings or data. Starting from the beginning.")
        return None
    return dict(saved["state"])

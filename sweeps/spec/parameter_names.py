"""What a parameter's name says about it."""

import re
from typing import Literal

Role = Literal["seed", "fold", "task", "factor"]


def words(name: str) -> list[str]:
    """Split a name into lower-case ASCII words, or [""] if it has none. `val_loss`, `val/loss`, `valLoss` are alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[a-z0-9]+", spaced.lower()) or [""]


def default_role(name: str) -> Role:
    """Return the role of an axis that `roles` does not name. No name makes a task."""
    parts = words(name)
    if any(part.rstrip("0123456789") == "seed" for part in parts) or parts[-2:] == ["random", "state"]:
        return "seed"
    return "fold" if "fold" in parts else "factor"


def is_seed(name: str) -> bool:
    return default_role(name) == "seed"


def is_surely_seed(name: str) -> bool:
    """Tell whether a name can mean nothing but a seed: `data_seed` does, and `seed_fraction` does not."""
    return words(name)[-1].rstrip("0123456789") == "seed" or words(name) == ["random", "state"]

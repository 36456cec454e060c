"""What a parameter's name says about it."""

import re


def words(name: str) -> list[str]:
    """In lower case, whatever parts them: `val_loss`, `val/loss` and `valLoss` have the same two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[a-z0-9]+", spaced.lower()) or [""]


def is_seed(parameter: str) -> bool:
    return words(parameter)[-1].rstrip("0123456789") == "seed" or words(parameter) == ["random", "state"]

"""How a stage's own process finds the secrets among its parameters. `private.py` has put them aside."""

from __future__ import annotations

import json
import os
from typing import Any

from sweeps.node.own_names import REAL_PARAMS_FILE


def real_params(recorded: dict[str, Any]) -> dict[str, Any]:
    """Return this attempt's parameters, given those in its folder, which may have marks."""
    path = os.path.join(os.path.dirname(os.environ.get("SWEEPS_PARAMS", "/")), REAL_PARAMS_FILE)
    if not os.path.exists(path):
        return recorded
    with open(path, "rb") as file:
        return dict(json.load(file))

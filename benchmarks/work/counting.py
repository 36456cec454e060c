"""A sweep's worth of work whose result shows any step that was lost or done twice."""

import hashlib
import json
import os
import time

import sweeps


def train(seed: int, steps: int) -> dict[str, str]:
    stage = sweeps.current()
    saved = stage.checkpoint_dir / "state.json"
    done, state = json.loads(saved.read_text()) if saved.exists() else (0, str(seed))
    for step in range(done, steps):
        time.sleep(0.05)
        state = hashlib.sha256(f"{state}{step}".encode()).hexdigest()
        saved.with_suffix(".new").write_text(json.dumps([step + 1, state]))
        os.replace(saved.with_suffix(".new"), saved)
    (stage.dir / "model").write_text(state)
    return {"state": state}


def audit() -> dict[str, str]:
    stage = sweeps.current()
    models = [(stage.dir_of("train", reference=which) / "model").read_text() for which in (False, True)]
    assert models[0] == stage.metrics_of("train")["state"]
    return {"both": hashlib.sha256("".join(models).encode()).hexdigest()}


def curve(arm: str, x: float, seed: int, extra: int = 0) -> dict[str, str]:
    """For a search: the same counting, with a loss after each step."""
    stage = sweeps.current()
    saved = stage.checkpoint_dir / "state.json"
    done, state = json.loads(saved.read_text()) if saved.exists() else (0, f"{arm} {x} {seed} {extra}")
    for epoch in range(done + 1, 10):
        time.sleep(float(os.environ.get("SOAK_PAUSE", 0.15)))
        state = hashlib.sha256(f"{state}{epoch}".encode()).hexdigest()
        stage.log(epoch=epoch, loss=(x - 0.3) ** 2 + 1 / epoch)
        saved.with_suffix(".new").write_text(json.dumps([epoch, state]))
        os.replace(saved.with_suffix(".new"), saved)
    return {"state": state}

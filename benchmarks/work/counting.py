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

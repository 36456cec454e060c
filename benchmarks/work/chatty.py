import time

import sweeps


def log(rows: int, seed: int) -> dict[str, float]:
    stage, began = sweeps.current(), time.perf_counter()
    for step in range(rows):
        stage.log(step=step, loss=seed / (step + 1))
    return {"rows_per_second": rows / (time.perf_counter() - began)}

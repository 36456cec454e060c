"""The note that spares a finished sweep the replay of its journal must never hide a change."""

import shutil
from types import SimpleNamespace

from support.launches import write
from sweeps.engine.options import Options
from sweeps.engine.prepare import settled
from sweeps.spec.load import load_plan

SPEC = f"""
    grid: {{n: {{range: {{from: 1, to: {settled.LEAST_JOBS}}}}}}}
    stages:
      work: {{command: "true {{n}}", inputs: data.txt}}
"""


def test_the_note_holds_only_while_nothing_has_changed(launch, tmp_path):
    write(tmp_path, {"data.txt": "one"})
    folder, said = launch(SPEC).dir, []

    def holds(sets=None, **options):
        view = SimpleNamespace(say=said.append, warn=said.append)
        return settled.still_holds(load_plan(tmp_path / "spec.yaml", sets), Options(**options), folder, view)

    assert holds() and said == ["spec: 1,000 runs, nothing to do"]
    assert not holds({"n": [1, 2]}) and not holds(rerun="work")
    for path in (
        tmp_path / "data.txt",
        folder / "journal.jsonl",
        folder / settled.NOTE,
        folder / "runs.parquet",
    ):
        before = path.read_bytes()
        path.write_bytes(before[:-2] + b"??")
        assert not holds(), path
        path.write_bytes(before)
    again = launch(SPEC)
    assert again.code == 0 and "nothing to do" in again.output and "1,000 ok" in again.output
    shutil.rmtree(next(folder.glob("runs/n_7-*")))
    assert not holds() and launch(SPEC).executed == ["n=7:work"] and holds()

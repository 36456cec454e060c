"""A stage may give its files any name, also those of ours."""

import json

from support.launches import sweeps_command, write

NAMES = ["metrics.jsonl", "params.json", "environment.json", "output.order", "stdout.log", "stderr.log"]
WRITES = f"""
    import json, os, sweeps
    print("loss 3")
    sweeps.current().log(logged=1)
    for name in {NAMES}:
        with open(name, "a") as file:
            file.write('{{"own": 2}}\\n')
    print("loss", json.load(open(os.environ["SWEEPS_PARAMS"]))["x"])
"""


def test_a_scripts_files_stay_as_it_wrote_them_and_we_lose_nothing(launch, tmp_path):
    write(tmp_path, {"t.py": WRITES})
    spec = "params: {x: 5}\nstages: {t: {command: python t.py, cwd: '{stage.dir}', parse: 'loss (?P<loss>.+)'}}\n"
    done = launch(spec)
    (folder,) = done.dir.glob("runs/*/t.1")
    assert [(folder / name).read_text() for name in NAMES] == ['{"own": 2}\n'] * len(NAMES)
    rows = done.results.metrics
    assert [list(rows[key].dropna()) for key in ("logged", "own", "loss")] == [[1], [2], [3, 5]]
    assert "loss 3\nloss 5" in sweeps_command("logs", done.dir, "spec").stdout
    rows = launch(spec.replace("<loss>", "<again>")).results.metrics
    assert [list(rows[key].dropna()) for key in ("logged", "own", "again")] == [[1], [2], [3, 5]]


def test_a_shell_may_tee_to_the_name_of_a_log(launch, tmp_path):
    write(tmp_path, {"go.sh": 'echo loss 3 | tee "$SWEEPS_DIR/stdout.log"; echo loss 4'})
    done = launch("params: {x: 5}\nstages: {t: {command: 'sh go.sh {x}', parse: 'loss (?P<loss>.+)'}}\n")
    (folder,) = done.dir.glob("runs/*/t.1")
    assert list(done.results.metrics.loss) == [3, 4] and (folder / "stdout.log").read_text() == "loss 3\n"
    assert json.loads((folder / "params.json").read_text()) == {"x": 5}

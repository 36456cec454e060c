"""`preload` on a command: the script cannot tell. Each test runs it forked and fresh, side by side."""

import json
import re

import pytest

from support.launches import write

WORLD = """
import atexit, builtins, json, multiprocessing, os, signal, sys, threading, time
import numpy, random, profile

class Loud:
    def __del__(self):
        print("finalized")

def square(x):
    return x * x

if __name__ == "__main__":
    how, kept, unflushed = sys.argv[1], Loud(), open(os.environ["SWEEPS_DIR"] + "/left-open", "w")
    unflushed.write("whole")
    print(sorted(globals()), __file__, __spec__ and __spec__.name, type(__loader__).__name__, __builtins__ is builtins)
    print(sys.argv, sys.orig_argv, sys.path, os.getcwd(), profile.MINE, sys.stdin.read(), sys.modules["__main__"].square is square)
    print([signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)])
    atexit.register(print, "at exit")
    if how == "spawn":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.map(square, [3]))
    if how == "thread":
        threading.Thread(target=lambda: (time.sleep(0.1), print("late"))).start()
    if how.startswith("SIG"):
        signal.raise_signal(getattr(signal, how))
    if how == "raise":
        square(None)
    sys.exit({"code": -3, "text": "no good"}.get(how))
"""


def seen(done, case):
    stages = done.results.stages.merge(done.results.runs[["run_id", "how", "start"]])
    return {
        stage.how: [
            stage.returncode,
            *(
                (done.dir / stage.dir / name).read_text()
                for name in ("stdout.log", "stderr.log", "left-open")
            ),
        ]
        for stage in stages[stages["start"] == case].itertuples()
    }


@pytest.mark.parametrize("script", ["tools/world.py", "-u -m tools.world"])
def test_a_fork_begins_and_ends_as_a_new_interpreter(launch, tmp_path, script):
    write(tmp_path, {"tools/world.py": WORLD, "tools/profile.py": "MINE = 1", "profile.py": "MINE = 2"})
    done = launch(f"""
        grid:
          start: {{cases: {{forked: {{preload: [numpy, multiprocessing, profile]}}, fresh: {{preload: []}}}}}}
          how: [spawn, thread, raise, code, text, SIGINT, SIGTERM]
        stages:
          work: {{command: "python {script} {{how}}", preload: "{{preload}}"}}
    """)
    forked, fresh = seen(done, "forked"), seen(done, "fresh")
    assert forked == fresh and [fresh[how][0] for how in ("spawn", "raise", "code", "SIGINT")] == [
        0,
        1,
        253,
        -2,
    ]


LOOK = """
import argparse, json, os, sys
had = "numpy" in sys.modules
parser = argparse.ArgumentParser()
parser.add_argument("--n", type=int)
parser.parse_args()
BEFORE
import numpy
os.environ["OMP_NUM_THREADS"] = "7"
print(json.dumps({"forked": had, "drawn": numpy.random.random() if hasattr(numpy, "random") else -1}))
"""
SPEC = "grid: {n: [1, 2, 3]}\nmax_parallel: 1\nstages: {work: {command: 'python look.py {args}', parse: jsonl, preload: [numpy]}}\n"


@pytest.mark.parametrize(
    ("before", "is_forked"),
    [
        ('os.environ["FLAVOUR"] = "mint"; os.environ["OMP_NUM_THREADS"] = "1"', True),
        ('os.environ["OMP_NUM_THREADS"] = "3"', False),
        ("import settings", False),
        ('sys.path.insert(0, "vendor")', False),
    ],
)
def test_a_script_that_prepares_its_import_gets_a_new_interpreter(launch, tmp_path, before, is_forked):
    files = {"settings.py": "import os; os.environ['CUDA_VISIBLE_DEVICES'] = '5'", "vendor/numpy.py": ""}
    write(tmp_path, files | {"look.py": LOOK.replace("BEFORE", before)})
    done = launch(SPEC)
    assert done.code == 0 and list(done.results.runs["work.forked"]) == [is_forked] * 3
    assert len(done.executed) == 4 - is_forked and ("saves nothing" in done.output) != is_forked
    assert done.results.runs["work.drawn"].nunique() == (1 if "vendor" in before else 3)


def test_a_fork_is_traced_checked_and_frozen_and_preload_makes_nothing_stale(launch, tmp_path):
    look = LOOK.replace("BEFORE", "import helper")
    write(tmp_path, {"look.py": look, "helper.py": ""})
    assert launch(SPEC.replace(", preload: [numpy]", ""), "--only", "n=1").code == 0
    assert launch(SPEC, "--freeze", "--only", "n=[1,2]").executed == ["n=2:work"]
    write(tmp_path, {"look.py": "raise SystemExit(9)"})
    pinned = launch(SPEC, "--stale", "pin")
    assert pinned.code == 0 and list(pinned.results.runs["work.forked"]) == [False, True, True]
    write(tmp_path, {"look.py": look, "helper.py": "CHANGED = 1"})
    assert re.search(r"\b3 .*stale|stale.*\b3\b", launch(SPEC).output)
    write(tmp_path, {"look.py": look.replace("type=int", "type=bool")})
    assert launch(SPEC.replace("[1, 2, 3]", "[false]"), out=tmp_path / "other").code == 1


def test_only_a_python_script_can_preload(launch):
    done = launch("stages:\n  work: {command: bash run.sh, preload: [torch]}")
    assert done.code == 2 and "`python script.py`" in done.output


@pytest.mark.slow
def test_a_sweep_that_mostly_imports_ends_with_the_line_to_add(launch, tmp_path):
    library = {"env/site-packages/heavy.py": "import time; time.sleep(2.1)", "work.py": "import heavy"}
    write(tmp_path, library)
    spec, env = "repeats: 5\nstages: {work: {command: python work.py}}\n", {"PYTHONPATH": "env/site-packages"}
    assert "preload: [heavy]" in " ".join(launch(spec, env=env).output.split())
    again = launch(spec.replace(".py}", ".py, preload: [heavy]}"), "--rerun", "work", env=env)
    assert again.code == 0 and "preload" not in again.output


def test_a_preload_that_env_turns_off_is_told_of(launch, tmp_path):
    write(tmp_path, {"work.py": ""})
    done = launch(
        "stages: {work: {command: python work.py, preload: [numpy], env: {PYTHONPATH: src, A: b}}}\n"
    )
    assert "`preload` of work has no effect, since its `env` sets PYTHONPATH, which" in " ".join(
        done.output.split()
    )


def test_the_projects_own_module_is_left_out_and_the_libraries_are_still_preloaded(launch, tmp_path):
    work = "import sys; print('numpy' in sys.modules, 'mine' in sys.modules)"
    write(tmp_path, {"src/mine/__init__.py": "1 / 0", "work.py": work})
    spec = "stages: {work: {command: python work.py, preload: [numpy, mine], parse: '(?P<had>.+ .+)'}}\n"
    done = launch(spec, env={"PYTHONPATH": str(tmp_path / "src")})
    assert done.results.runs["work.had"][0] == "True False" and "warning" not in done.output


DDP = """
import json, torch, lightning as L

class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch):
        return self.layer(batch).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

L.seed_everything(0)
model = Model()
trainer = L.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(8, 2), 2))
if trainer.is_global_zero:
    print(json.dumps({"ranks": trainer.world_size, "weight": model.layer.weight.sum().item()}))
"""


@pytest.mark.slow
def test_lightning_starts_its_further_ranks_from_a_fork(launch, tmp_path):
    write(tmp_path, {"ddp.py": DDP})
    stage = {"command": "python ddp.py", "parse": "jsonl", "preload": "{preload}"}
    done = launch(
        json.dumps({"grid": {"preload": [["torch", "lightning"], []]}, "stages": {"fit": stage}}) + "\n"
    )
    runs = done.results.runs
    assert len(done.executed) == 2 and list(runs["fit.ranks"]) == [2, 2] and runs["fit.weight"].nunique() == 1

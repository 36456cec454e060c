"""Scripts that write into the project, where runs can meet."""

import pytest

from support.launches import write

# With this reference, both trainings end before either audit begins, as on a machine with room for both.
SPEC = """
    grid: {n: [1, 2]}
    reference: {n: 2}
    max_parallel: 1
    stages:
      train: %s
      audit: {command: "python audit.py %s", parse: '(?P<size>\\d+)'}
"""
AUDIT = "import sys\nprint(len(open(sys.argv[-1] if sys.argv[1:] else 'model').read()))"


def warnings_of(results):
    return [(row.run, warning) for row in results.stages.itertuples() for warning in row.warnings]


def test_an_audit_of_another_runs_model_fails_however_often_it_is_launched(launch, tmp_path):
    train = "import sys\nopen(sys.argv[2], 'w').write('x' * int(sys.argv[1]))"
    write(tmp_path, {"train.py": train, "audit.py": AUDIT})
    spec = SPEC % ("{command: 'python train.py {n} model'}", "")
    for done in (launch(spec), launch(spec, "--stale", "rerun")):
        runs = done.results.runs
        assert list(runs.status) == ["failed", "ok"] and "another run had overwritten" in runs.error[0]
        assert runs["audit.size"][1] == 2


@pytest.mark.parametrize("stage", ["{call: 'train:train'}", "{command: 'python train.py {n}'}"])
@pytest.mark.slow
def test_torch_save_is_seen_to_write(launch, tmp_path, stage):
    code = """
        import sys, torch
        def train(n):
            torch.save(torch.ones(n), "model.pt")
            torch.save(torch.ones(n), f"own{n}.pt")
        if __name__ == "__main__": train(int(sys.argv[1]))
    """
    write(tmp_path, {"train.py": code})
    done = launch(f"grid: {{n: [1, 2]}}\nmax_parallel: 1\nstages: {{train: {stage}}}", report=True)
    ((run, warning),) = warnings_of(done.results)
    assert done.code == 0 and run == "n=2" and "it wrote model.pt, as other runs do" in warning
    assert warning in done.output and "it wrote model.pt" in (done.dir / "report.html").read_text()


SAVED_AND_LOADED = {
    "safetensors": ("import safetensors.numpy as s", "s.save_file({'w': x}, path)", "s.load_file(path)"),
    "hdf5": ("import h5py", "with h5py.File(path, 'w') as file: file['w'] = x", "h5py.File(path)['w'][:]"),
    "parquet": (
        "import pyarrow, pyarrow.parquet as pq",
        "pq.write_table(pyarrow.table({'w': x}), path)",
        "pq.read_table(path)",
    ),
    "pandas": ("import pandas", "pandas.DataFrame({'w': x}).to_parquet(path)", "pandas.read_parquet(path)"),
    "xgboost": (
        "import xgboost as g",
        "g.XGBRegressor(n_estimators=n).fit(x[:, None], x).save_model(path)",
        "g.Booster(model_file=path)",
    ),
    "lightgbm": (
        "import lightgbm as g",
        "g.train({}, g.Dataset(x[:, None], x), 1).save_model(path)",
        "g.Booster(model_file=path)",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("is_preloaded", [False, True])
@pytest.mark.parametrize("library", SAVED_AND_LOADED)
def test_what_compiled_code_saves_is_seen_to_be_overwritten(launch, tmp_path, library, is_preloaded):
    imports, save, load = SAVED_AND_LOADED[library]
    code = f"""
        import os, sys, time, numpy
        {imports}
        n = int(sys.argv[1])
        x = numpy.full(5, float(n))
        while n == 2 and not os.path.exists("saved1"): time.sleep(0.02)
        for path in (f"own{{n}}.json", "model.json"):
            {save}
        os.mkdir(f"saved{{n}}")
        while not os.path.exists("saved2"): time.sleep(0.02)
        for path in (f"own{{n}}.json", "model.json"):
            {load}
    """
    write(tmp_path, {"train.py": code})
    preload = imports.split(" as ")[0].split()[-1] * is_preloaded
    stage = f"{{command: 'python train.py {{n}}', preload: [{preload}]}}"
    runs = launch(f"grid: {{n: [1, 2]}}\nstages: {{train: {stage}}}").results.runs
    assert list(runs.status) == ["failed", "ok"] and "it read model.json after another run" in runs.error[0]


def test_runs_that_save_and_load_one_file_in_turn_are_not_stale(launch, tmp_path):
    code = """
        import sys, h5py
        with h5py.File("best.h5", "w") as file: file["n"] = int(sys.argv[1])
        print(h5py.File("best.h5")["n"][()])
    """
    write(tmp_path, {"train.py": code})
    spec = "grid: {n: [1, 2, 3]}\nmax_parallel: 1\nstages: {train: {command: 'python train.py {n}', parse: '(?P<n>.+)'}}"
    assert launch(spec).results.runs["train.n"].tolist() == [1, 2, 3]
    assert "nothing to do" in launch(spec).output


def test_a_cache_in_the_project_is_warned_of_and_a_runs_own_output_is_not(launch, tmp_path):
    train = """
        import os, sys
        if not os.path.exists("cache"): open("cache", "w").write("made")
        open(f"model{sys.argv[1]}", "w").write(open("cache").read())
    """
    write(tmp_path, {"train.py": train, "audit.py": AUDIT})
    done = launch(SPEC % ("{command: 'python train.py {n}'}", "model{n}"))
    ((run, warning),) = warnings_of(done.results)
    assert done.code == 0 and run == "n=2" and "it read cache, which another attempt left" in warning


@pytest.mark.parametrize(("content", "statuses"), [("n", ["failed", "ok"]), ("'data'", ["ok", "ok"])])
def test_a_stage_that_loads_another_runs_file_in_place_of_its_own_fails(launch, tmp_path, content, statuses):
    code = f"""
        import os, pathlib, sys, time
        def wait_for(name):
            while not os.path.exists(name):
                time.sleep(0.02)
        n, best = sys.argv[1], pathlib.Path("best")
        wait_for("saved1" if n == "2" else ".")
        best.write_text({content})
        os.mkdir("saved" + n)
        wait_for("saved2")
        best.read_text()
    """
    write(tmp_path, {"train.py": code})
    done = launch("grid: {n: [1, 2]}\nstages: {train: {command: 'python train.py {n}'}}")
    assert done.results.runs.status.tolist() == statuses and not (done.dir / ".claims").exists()

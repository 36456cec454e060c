"""A stage that is killed and resumed has the metrics of an unbroken one."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.launches import write
from sweeps.metrics.counting import counted, what_counts

# Values logged after the last checkpoint of an attempt that will die are spoilt, so any that count would show.
TRAIN = """
    import json, os, pathlib, random, sys, time, sweeps

    way, seed = sys.argv[1], int(sys.argv[2])
    stage, draw = sweeps.current(), random.Random(f"{way} {seed}")
    home, deaths = stage.checkpoint_dir, [draw.randint(1, 12) for _ in range(3)] if seed else []
    starts, done = json.loads((home / "state").read_text()) if (home / "state").exists() else (0, 0)
    (home / "state").write_text(json.dumps([starts + 1, done]))
    death = max(deaths[starts], done + 1) if starts < len(deaths) else 99

    if way == "events":
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter
        from tensorboardX.summary import scalar
        events = RecordWriter(f"{stage.dir}/events.out.tfevents.1")
    elif way.startswith("csv"):
        table = open((stage.dir if way == "csv_own" else home) / "log.csv", "a" if way == "csv_appended" else "w", 1)
        print("iteration,loss,val", file=table)

    def log(step, **values):
        if way == "log":
            stage.log(global_step=step, **values)
        elif way == "variable":
            with open(os.environ["SWEEPS_METRICS"], "a") as file:
                print(json.dumps({"_step": step, **values}), file=file)
        elif way == "printed":
            print("iter", step, *(f"\\n{key} {value}" for key, value in values.items()))
        elif way == "events":
            for key, value in values.items():
                events.write(Event(wall_time=time.time(), step=step, summary=scalar(key, value)).SerializeToString())
            events.flush()
        else:
            print(step, values.get("loss", ""), values.get("val", ""), sep=",", file=table)

    if way != "printed":
        log(0, val=64.0 - done)  # before the counter is restored
    for step in range(done + 1, 13):
        spoilt = 1000 * (death < 13 and step > (death - 1) // 3 * 3)
        log(step, loss=step / 4 - spoilt, **({} if step % 2 else {"val": abs(step - 6) + 0.5 - spoilt}))
        if step == death:
            os.kill(os.getpid(), 9)
        if step % 3 == 0:
            (home / "state").write_text(json.dumps([starts + 1, step]))
"""
WAYS = ["log", "variable", "printed", "events", "csv_own", "csv_appended", "csv_begun_anew"]
STAGE = {
    "command": "python train.py {way} {seed}",
    "retries": 3,
    "parse": [r"iter (?P<iter>\d+)", r"loss (?P<loss>\S+)", r"val (?P<val>\S+)"],
    "read": ["*tfevents*", "log.csv", "{stage.checkpoint_dir}/log.csv"],
}
METRICS = {
    "mean_loss": {"of": "t.loss", "take": "mean"},
    "mean_val": {"of": "t.val", "take": "mean"},
    "best": {"of": "t.val", "take": "min"},
    "last_val": {"of": "t.val"},
}


@pytest.mark.slow
def test_each_way_of_logging_under_kills_at_random_steps(launch, tmp_path):
    write(tmp_path, {"train.py": TRAIN})
    spec = {"grid": {"way": WAYS, "seed": [0, 1, 2, 3]}, "stages": {"t": STAGE}, "metrics": METRICS}
    done = launch(json.dumps(spec, indent=1))
    results = done.results
    rows = results.metrics.query("not superseded")
    assert done.code == 0 and results.stages.resumed.sum() > 2 * len(WAYS)
    for way, runs in results.runs.groupby("way"):
        own = [rows[rows.run == run] for run in runs.run]
        for key in ("loss", "val"):
            assert [each[key].dropna().tolist() for each in own] == [own[0][key].dropna().tolist()] * 4, way
        assert len(runs[[*METRICS, "t.loss", "t.val"]].drop_duplicates()) == 1, way
        if way in ("log", "printed", "events"):
            assert all(each.time.notna().all() and each.time.is_monotonic_increasing for each in own), way


def test_the_time_of_a_row_is_the_work_so_far(launch, tmp_path):
    code = """
        import sys, time, sweeps
        stage = sweeps.current()
        is_resumed = (stage.checkpoint_dir / "saved").exists()
        (stage.checkpoint_dir / "saved").touch()
        time.sleep(0.3)
        stage.log(step=int(is_resumed), **{sys.argv[1]: 7})
        sys.exit(not is_resumed)
    """
    write(tmp_path, {"p.py": code})
    spec = "stages: {t: {command: python p.py KEY, retries: 1}}\nmetrics: {when: {of: t.time}}\n"
    results = launch(spec.replace("KEY", "acc")).results
    (first, second), times = results.stages.seconds, results.metrics.time
    assert 0.3 <= times[0] <= first + 0.01 and first + 0.3 <= times[1] <= first + second + 0.01
    assert results.runs["when"][0] == times[1]
    own = launch(spec.replace("KEY", "time"), out=tmp_path / "own").results
    assert own.metrics.time.tolist() == [7, 7] and own.metrics["sweeps.time"].notna().all()
    assert own.runs["when"][0] == 7


def curve(key, steps, value):
    return [{"step": step, key: value} for step in steps]


@pytest.mark.parametrize(
    ("earlier", "later", "kept"),
    [
        pytest.param(curve("a", [1, 2, 3], 0), curve("a", [2], 1), [0], id="a single step"),
        pytest.param(curve("a", [1, 2, 3, 1, 2], 0), curve("a", [2, 3], 1), [0, 1, 2, 3], id="a second fold"),
        pytest.param(curve("a", [1, 2], 0), curve("a", [3, 4, 0], 1), [0, 1], id="a test at step 0"),
        pytest.param(
            [*curve("a", [100, 200], 0), *curve("b", [1], 0), *curve("a", [300], 0)],
            [*curve("a", [300, 400], 1), *curve("b", [2], 1)],
            [0, 1, 2],
            id="keys with steps of their own",
        ),
        pytest.param(
            [*curve("a", [1, 2], 0), *curve("b", [3], 0), *curve("a", [4], 0)],
            [*curve("a", [2, 4], 1), *curve("b", [5], 1)],
            [0],
            id="an evaluation on the abandoned branch",
        ),
        pytest.param(
            [{"step": 1, "mode": mode, "a": 0} for mode in ("train", "val")],
            [{"step": step, "mode": "val", "a": 1} for step in (1, 2)],
            [0],
            id="rows of two kinds",
        ),
    ],
)
def test_which_earlier_rows_count(earlier, later, kept):
    first, second = map(list, map(counted, what_counts([lambda: earlier, lambda: later])))
    assert (first, second) == ([earlier[index] for index in kept], later)


@settings(max_examples=500)
@given(st.lists(st.integers(1, 12), max_size=4), st.integers(1, 4), st.integers(1, 4), st.booleans())
def test_any_kills_leave_the_rows_of_an_unbroken_run(deaths, saves_every, evaluates_every, evaluates_first):
    def attempts(deaths):
        saved = 0
        for death in [*deaths, 13]:
            rows = [{"step": 0, "val": saved}] * evaluates_first
            for step in range(saved + 1, 13):
                rows += [{"step": step, "loss": step}, {"step": step, "val": step}][
                    : 1 + (step % evaluates_every == 0)
                ]
                if step >= death:
                    break
                saved = step if step % saves_every == 0 else saved
            yield lambda rows=rows: rows

    assert [row for part in what_counts(list(attempts(deaths))) for row in counted(part)] == next(
        attempts([])
    )()

"""`read`, on files that the real libraries write, against those libraries' own readers."""

import json
import math

import pandas as pd
import pytest

from support.launches import write
from sweeps.metrics.files import read_hints
from sweeps.metrics.files.file_reader import Growing, Reader
from sweeps.metrics.files.logger_files import File
from sweeps.metrics.output.parsing import Parser
from sweeps.metrics.steps import STAMP


def read(*folders, globs=("**",), checkpoint=None, is_whole=True):
    reader = Reader(list(map(str, folders)), checkpoint and str(checkpoint), list(globs), is_whole)
    return [{k: v for k, v in row.items() if k != STAMP} for row in reader.rows()], reader.warnings()


def curve(rows, key):
    return [(row["step"], row[key]) for row in rows if key in row]


def events(folder, steps, value, tag="loss", suffix=""):
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(folder), filename_suffix=suffix) as writer:
        for step in steps:
            writer.add_scalar(tag, value, step)
    return max(folder.iterdir())


def test_every_scalar_is_what_tensorboard_reads(tmp_path):
    import torch
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path, max_queue=10_000) as writer:
        for step in range(10_050):  # by default TensorBoard keeps a sample of 10,000
            writer.add_scalar("train/löss", 1 / (step + 1), step)
        writer.add_scalar("zero", 0, 10_049)
        writer.add_scalar("new", 0.25, 7, new_style=True)
        writer.add_scalar("double", 0.1, 7, new_style=True, double_precision=True)
        writer.add_scalar("nan", math.nan, 8)
        writer.add_hparams({"lr": 1}, {"zero": 5})
        writer.add_text("note", "text")
        writer.add_histogram("weights", torch.ones(5))
        writer.add_image("picture", torch.zeros(3, 4, 4))
        writer.add_pr_curve("pr", torch.tensor([0, 1]), torch.tensor([0.2, 0.7]))
    rows, warnings = read(tmp_path)
    assert rows[0] == {"step": 0, "hparams/zero": 5, "train/löss": 1}
    theirs = EventAccumulator(str(tmp_path), {"scalars": 0}).Reload()
    assert curve(rows, "train/löss") == [(e.step, e.value) for e in theirs.Scalars("train/löss")]
    assert rows[10_049]["zero"] == 0 and rows[10_050] == {"step": 7, "new": 0.25, "double": 0.1}
    assert math.isnan(rows[-1]["nan"]) and len(rows) == 10_052 and not warnings


def test_lightnings_two_loggers_give_the_same_rows_and_a_later_version_wins(tmp_path):
    from lightning.fabric.loggers import CSVLogger, TensorBoardLogger

    for kind, name in ((CSVLogger, "csv"), (TensorBoardLogger, "tb")):
        for steps, base in ((range(8), 100.0), (range(5, 10), 200.0)):
            logger = kind(tmp_path, name, **({"flush_logs_every_n_steps": 1} if name == "csv" else {}))
            for step in steps:
                logger.log_metrics({"loss": base + step, "epoch": step // 2}, step)
                if step % 2:
                    logger.log_metrics({"val": -base - step, "epoch": step // 2}, step)
            logger.finalize("success")
    rows, warnings = read(tmp_path, globs=["csv/*/metrics.csv"])
    assert read(tmp_path, globs=["tb"]) == (rows, warnings) and not warnings
    assert '`read: "**/metrics.csv"`' in read_hints.hint(str(tmp_path), str(tmp_path / "none"), [], True)
    assert curve(rows, "loss") == [(step, step + (100 if step < 5 else 200)) for step in range(10)]
    assert rows[5] == {"step": 5, "epoch": 2, "loss": 205, "val": -205} and len(rows) == 10


def test_trainer_states_of_several_checkpoints_give_the_history_once(tmp_path):
    from transformers import TrainerState

    history = []
    for step in (10, 20, 100):
        history += [{"loss": 1 / step, "epoch": step / 50, "step": step}]
        history += [{"eval_loss": 2 / step, "epoch": step / 50, "step": step}]
        (tmp_path / f"checkpoint-{step}").mkdir()
        path = tmp_path / f"checkpoint-{step}/trainer_state.json"
        TrainerState(global_step=step, log_history=history).save_to_json(path)
    rows, warnings = read(tmp_path, globs=["**/trainer_state.json"])
    theirs = TrainerState.load_from_json(path).log_history
    assert rows == [a | b for a, b in zip(theirs[::2], theirs[1::2], strict=True)] and not warnings
    assert Growing(str(tmp_path), None, ["*"]).read() == rows
    text = path.read_text()
    for end in range(text.index("log_history") + 15, text.index("logging_steps"), 7):
        path.write_text(text[:end])
        cut, warnings = read(path.parent)
        assert all(row.items() <= rows[n].items() and "step" in row for n, row in enumerate(cut))
        assert "ends in mid-record" in warnings[0]
    assert cut == rows


def test_a_file_cut_off_by_a_kill_gives_what_it_has(tmp_path):
    path = events(tmp_path / "tb", range(5), 1.0)
    path.write_bytes(path.read_bytes()[:-5])
    assert curve(read(tmp_path / "tb")[0], "loss") == [(step, 1) for step in range(4)]
    for name, text in {
        "a.csv": "step,loss\n1,0.5\n2,0.2",
        "a.jsonl": '{"step": 1, "loss": 0.5}\n{"step": 2, "loss": 0.2',
        "a.json": '[{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.2',
        "b.json": '{"step": 1, "loss": 0.5, "acc": 0.2',
    }.items():
        (tmp_path / name).write_text(text)
        assert read(tmp_path, globs=[name], is_whole=False)[0] == [{"step": 1, "loss": 0.5}]


def test_steps_that_a_resumed_stage_did_again_count_once(tmp_path):
    first, second, checkpoint = (tmp_path / name for name in ("1", "2", "checkpoint"))
    events(first / "PPO_1", range(7), 1.0)
    events(second / "PPO_2", range(4, 9), 2.0)
    write(checkpoint, {"log.csv": "epoch,acc\n0,1\n1,1\n2,1\nepoch,acc\n2,2\n3,2\n"})
    rows, warnings = read(
        first, second, globs=["**", "{stage.checkpoint_dir}/log.csv"], checkpoint=checkpoint
    )
    assert curve(rows, "loss") == [(step, 1 + (step >= 4)) for step in range(9)] and not warnings
    assert [(row["epoch"], row["acc"]) for row in rows if "acc" in row] == [(0, 1), (1, 1), (2, 2), (3, 2)]


def test_steps_that_repeat_for_another_reason_are_all_kept(tmp_path):
    write(
        tmp_path / "2",
        {"folds.csv": "fold,step,loss\n" + "".join(f"{n // 2},{n % 2},{n}\n" for n in range(6))},
    )
    for folders in ([tmp_path / "2"], [tmp_path / "1", tmp_path / "2"]):
        assert [row["loss"] for row in read(*folders)[0]] == list(range(6))


def test_one_name_in_several_files_is_never_mixed_up(tmp_path):
    events(tmp_path / "logs/train", range(2), 1.0)
    events(tmp_path / "logs/validation", range(2), 2.0)
    (tmp_path / "logs/a_link").symlink_to("train")
    write(tmp_path, {"val.json": '{"acc": 0.9}', "test.json": '{"acc": 0.8, "f1": 0.7, "note": ""}'})
    assert read(tmp_path) == (
        [
            *({"step": step, "train/loss": 1, "validation/loss": 2} for step in range(2)),
            {"test/acc": 0.8, "f1": 0.7, "note": ""},
            {"val/acc": 0.9},
        ],
        [],
    )
    events(tmp_path / "logs/train", range(2), 3.0, suffix=".2")
    assert "begin at the same step" in read(tmp_path)[1][0]


TABLE = [{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.25}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "\ufeffstep;loss\r\n\r\n1;0.5\r\n;\r\n2;0.25"),
        ("a.CSV", "My results,,\nExported,,\n\nstep,loss,\n1,0.5,\n2,0.25,\n"),
        ("a.csv", 'sep=,\n"step","loss"\n"1","0.5"\n"2","0.25"\n'),
        ("a.csv", "   step,    loss\n      1,  tensor(0.5, device='cuda:0')\n      2,    0.25\n"),
        ("a.csv", "step,loss,acc\n1,0.5,N/A\n2,0.25,\n"),
        ("a.txt", "| step | loss |\n|---|---|\n| 1 | 0.5 |\n| 2 | 0.25 |\n"),
        ("a.csv", "step,loss\n# a, comment\n1,0.5\n2,0.25\n,\n,\n"),
        ("progress.txt", "step\tloss\n1\t0.5\n2\t0.25\n"),
        ("a.dat", "# step loss\n1.0e+00 5.0e-01\n2.0e+00 2.5e-01\n"),
        ("log.txt", '{"step": 1, "loss": 0.5}\n{"step": 2, "loss": 0.25, "acc": null}\n'),
        ("a.json", '{"step": 1, "loss": 0.5}\n{"step": 2, "loss": 0.25}'),
        ("a.json", json.dumps(TABLE, indent=1)),
        ("a.json", '{"step": ["1", "2"], "loss": ["0.5000", "0.2500"]}'),
        ("a.json", "".join(json.dumps(row, indent=1) for row in TABLE)),
        ("a.json", json.dumps({"epochs": TABLE})),
        ("a.json", '\ufeff{"history": {"step": [1, 2], "loss": [0.5, 0.25]}}'),
    ],
)
def test_a_table_is_the_same_however_it_was_saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read(tmp_path, globs=[name]) == (TABLE, [])
    if "{" not in text:
        (tmp_path / name).rename(tmp_path / "stdout.log")
        printed = Parser(str(tmp_path), "csv").read(final=True)
        assert [{key: value for key, value in row.items() if value is not None} for row in printed] == TABLE


def test_pandas_reads_the_same_from_its_own_csv(tmp_path):
    frame = pd.DataFrame({"global_step": [5, 6], "note": ['a,"b"\nc', "d"], "x": [1e-300, -math.inf]})
    frame.to_csv(tmp_path / "a.csv")
    ours = pd.DataFrame(read(tmp_path)[0])
    assert ours[frame.columns].equals(frame) and list(ours.step) == [5, 6]


@pytest.mark.parametrize(
    ("name", "data", "says"),
    [
        ("b.csv", b"a,b\n1,2\n", "'a.*' matches no file. The attempt's folder holds b.csv"),
        ("a.csv", b"1,2\n3,4\n", "no header"),
        ("a.csv", b"0.5\n0.4\n", "no header"),
        ("a.csv", b"loss,loss\n3,4\n", "'loss' twice"),
        ("a.csv", b"a,b\n1,2\n1,2\n1,2,3\n", "more or fewer cells"),
        ("a.csv", b"step;loss\n1;0,5\n2;0,25\n", "comma in its number"),
        ("a.csv", "a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        ("a.csv", b"", "holds no metrics"),
        ("a.json", b"{'a': 1}", "is not JSON"),
        ("a.json", b"[1, 2]", "neither an object"),
        ("a.json", b"[" * 100_000, "a.json"),
        ("a.tfevents", b"\x04" + bytes(11) + b"\xff" * 8, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_a_warning_that_names_the_cause(tmp_path, name, data, says):
    (tmp_path / name).write_bytes(data)
    assert says in " ".join(read(tmp_path, globs=["a.*"])[1])


def test_a_growing_file_gives_each_row_once_though_it_is_rewritten(tmp_path):
    growing, path = Growing(str(tmp_path), None, ["*"]), tmp_path / "metrics.csv"
    assert growing.read() == []
    path.write_text("loss,step\n0.5,1\n0.2")
    assert growing.read() == TABLE[:1] and growing.read() == []
    path.write_text("acc,loss,step\n,0.5,1\n,0.25,2\n0.9,,2\n")
    assert growing.read() == [TABLE[1] | {"acc": 0.9}]
    whole = (path := events(tmp_path / "tb", range(3), 1.0, "x")).read_bytes()
    path.write_bytes(whole[:-3])
    assert curve(growing.read(), "x") == [(0, 1), (1, 1)]
    path.write_bytes(whole)
    assert curve(growing.read(), "x") == [(2, 1)]


def test_the_hint_names_files_with_metrics_and_no_others(tmp_path):
    own, checkpoint = str(tmp_path / "own"), str(tmp_path / "checkpoint")
    write(tmp_path / "own", {"params.json": '{"lr": 1}', "config.json": '{"a": 1}', "data.csv": "x,y\n1,2\n"})
    assert read_hints.hint(own, checkpoint, [], is_last=False) is None
    write(tmp_path, {"results.json": '{"acc": 1}'})
    in_project = [File(str(tmp_path / "results.json"), "results.json")]
    assert '`cwd: "{stage.dir}"` and `read: "results.json"`' in read_hints.hint(
        own, checkpoint, in_project, False
    )
    events(tmp_path / "own/runs/lr0.1", [1], 1.0)
    assert '`read: "**/events.out.tfevents*"`' in read_hints.hint(own, checkpoint, [], False)


def test_lists_in_a_json_file_keep_their_names(tmp_path):
    records = {"train": [{"epoch": 1, "loss": 1, "lr": 3}], "val": [{"epoch": 1, "loss": 2}]}
    write(tmp_path, {"a.json": json.dumps(records | {"test": {"loss": [4]}, "config": {"sizes": [8, 8]}})})
    rows = [{"epoch": 1, "train.loss": 1, "lr": 3}, {"epoch": 1, "val.loss": 2}, {"test.loss": 4}]
    assert read(tmp_path) == ([*rows, {"config.sizes": [8, 8]}], [])
    write(tmp_path, {"a.json": '{"fold_acc": [0.9, 0.1]}'})
    assert "holds only the last" in read(tmp_path)[1][0]


@pytest.mark.parametrize(
    ("text", "is_nan"),
    [
        ("epoch,x\n0,1\n1,0.2\n2,\n", True),
        ("epoch,x,acc\n0,1,0.5\n1,0.2,0.6\n2,,0.1\n3,,0.1\n", True),
        ("epoch,x\n0,0.5\n1,\n", True),
        ('x\n0.5\n0.2\n""\n', True),
        ('{"epoch": 0, "x": 1}\n{"epoch": 1, "x": 0.5}\n{"epoch": 2, "x": null}\n', True),
        ("epoch,x,acc\n0,1,\n1,0.2,\n2,,0.9\n", False),
        ("epoch,x,acc\n0,1,0.5\n1,0.2,0.6\nbest,,0.6\n", False),
        ("epoch,x,loss\n0,,0.9\n1,0.2,0.8\n2,,0.7\n", False),
        ("epoch,x,loss\n0,0.2,0.9\n1,,0.8\n", False),
    ],
)
def test_a_curve_that_ends_in_empty_cells_is_nan_but_not_for_a_gap_or_a_summary(tmp_path, text, is_nan):
    write(tmp_path, {"a.txt": text})
    assert math.isnan([row["x"] for row in read(tmp_path, globs=["a.txt"])[0] if "x" in row][-1]) == is_nan


def test_a_header_may_have_numbers(tmp_path):
    write(tmp_path, {"a.csv": "epoch,0,1\n1,0.5,0.25\n"})
    assert read(tmp_path) == ([{"epoch": 1, "0": 0.5, "1": 0.25}], [])


def test_a_separator_in_a_cell_is_text(tmp_path):
    write(tmp_path, {"a.csv": "step,layers,loss\n1,64;64,0.5\n2,64;64,0.25\n"})
    assert read(tmp_path) == ([row | {"layers": "64;64"} for row in TABLE], [])


def test_a_resumed_stage_keeps_its_names_and_drops_what_it_abandoned(tmp_path):
    def losses(*globs):
        rows, warnings = read(tmp_path / "1", tmp_path / "2", globs=globs, checkpoint=tmp_path / "c")
        assert not warnings
        return [(key, value) for row in rows for key, value in row.items() if "loss" in key]

    head = "time/total_timesteps,loss\n"
    files = {"1/train.csv": "1,1\n2,2\n3,3\n4,4\n", "1/val.csv": "1,9\n", "2/train.csv": "2,5\n3,6\n"}
    files |= {
        "2/phases.tsv": "2,1\n3,2\n1,3\n2,4\n",
        "c/both.csv": "1,1\n1,2\n2,3\n2,4\n3,0\n2,5\n2,6\n3,7\n",
    }
    files |= {"c/Dec26_09-41-43_a/a.csv": "1,1\n2,2\n", "c/Dec26_10-00-00_b/a.csv": "2,3\n"}
    write(tmp_path, {name: head + text for name, text in files.items()})
    assert losses("*.csv") == [("train/loss", 1), ("val/loss", 9), ("train/loss", 5), ("train/loss", 6)]
    assert losses("*.tsv") == [("loss", n) for n in (1, 2, 3, 4)]
    assert losses("{stage.checkpoint_dir}/both.csv") == [("loss", n) for n in (1, 2, 5, 6, 7)]
    assert losses("{stage.checkpoint_dir}/*/a.csv") == [("loss", 1), ("loss", 3)]

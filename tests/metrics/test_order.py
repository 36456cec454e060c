import os
import subprocess
import sys
import threading
import time

import pytest

from support.processes import eventually
from sweeps.metrics.output import order
from sweeps.metrics.output.parsing import Parser

PARSE = [r"loss=(?P<loss>\S+)"]


def losses(folder, parse=PARSE):
    parser = Parser(str(folder), parse)
    return [row["loss"] for row in parser.read(final=True)], parser.warnings()


def run(folder, code):
    """As the supervisor does."""
    recorder = order.Recorder(str(folder), PARSE)
    with open(folder / "stdout.log", "ab") as out, open(folder / "stderr.log", "ab") as err, recorder:
        subprocess.run([sys.executable, "-u", "-c", code], stdout=out, stderr=err, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
@pytest.mark.parametrize("streams", ["121", "212", "12", "21", "12" * 200])
def test_lines_that_follow_at_once_keep_their_order(tmp_path, streams):
    recorder = order.Recorder(str(tmp_path), PARSE)
    for n, stream in enumerate(streams):
        with open(tmp_path / order.LOGS[stream], "a") as log:
            log.write(f"loss={n}\n")
    with recorder:  # all is written before its first look, as on a busy machine
        pass
    assert losses(tmp_path) == (list(range(len(streams))), [])
    own = [f"loss={n}\n" for n, fd in enumerate(streams) if fd == "2"]
    assert (tmp_path / "stderr.log").read_text() == "".join(own)


@pytest.mark.parametrize("inotify", [True, False])
def test_rows_can_be_read_while_the_stage_runs(tmp_path, monkeypatch, inotify):
    monkeypatch.setattr(order, "_NOTE_SECONDS", 0.01)
    if not inotify:
        monkeypatch.setattr(order, "_watch", lambda paths: (None, {}))
    parser, deadline = Parser(str(tmp_path), PARSE), time.monotonic() + 30
    with order.Recorder(str(tmp_path), PARSE):
        for loss, name in enumerate(["stdout.log", "stderr.log", "stderr.log", "stdout.log"]):
            with open(tmp_path / name, "a") as log:
                log.write(f"loss={loss}\n")
            while not (rows := list(parser.read())) and time.monotonic() < deadline:
                time.sleep(0.005)
            assert [row["loss"] for row in rows] == [loss]
    assert losses(tmp_path) == ([0, 1, 2, 3], [])


def test_a_line_after_a_silence_is_not_held_back_from_the_rule_that_stops_trials(tmp_path, monkeypatch):
    monkeypatch.setattr(order, "_NOTE_SECONDS", 3600)
    parser = Parser(str(tmp_path), PARSE)
    with order.Recorder(str(tmp_path), PARSE):
        (tmp_path / "stdout.log").write_text("loss=1\n")
        assert eventually(lambda: [row["loss"] for row in parser.read()]) == [1]


BAR = """
from tqdm import tqdm
import time
bar = tqdm(total=3, mininterval=0, leave=%s)
for loss in (0.9, 0.8, 0.7):
    for _ in tqdm(range(2), leave=False): bar.set_postfix(loss=loss)
    bar.update()
%s
"""


@pytest.mark.parametrize(
    ("leave", "ending"),
    [
        (True, "bar.close(); print('loss=0.2')"),
        (False, "bar.close(); print('loss=0.2')"),
        (True, "print('loss=0.2')"),  # the bar is drawn once more, at exit
        (True, "tqdm.write('loss=0.2'); bar.close()"),
    ],
)
def test_a_tqdm_bar_does_not_outlast_the_result(tmp_path, leave, ending):
    run(tmp_path, BAR % (leave, ending))
    assert losses(tmp_path) == ([0.9, 0.8, 0.7, 0.2], [])


def test_a_bar_that_changes_after_the_result_gets_a_warning(tmp_path):
    run(tmp_path, BAR % (True, "print('loss=0.2'); time.sleep(0.2); bar.set_postfix(loss=0.6)"))
    found, (warning,) = losses(tmp_path)
    assert found[-2:] == [0.2, 0.6] and "the last 'loss' from a progress bar" in warning


def test_without_a_record_stdout_comes_last_and_a_key_on_both_streams_gets_a_warning(tmp_path):
    (tmp_path / "stdout.log").write_text("loss=0.2\n")
    (tmp_path / "stderr.log").write_text("no metrics\n")
    assert losses(tmp_path) == ([0.2], [])
    (tmp_path / "stderr.log").write_text("loss=0.9\n")
    found, (warning,) = losses(tmp_path)
    assert found == [0.9, 0.2] and "'loss' on both streams, in an unknown order" in warning


def test_a_record_that_is_cut_or_ahead_of_its_logs_loses_no_row(tmp_path):
    (tmp_path / "stdout.log").write_text("loss=0.25\nloss=3\n")
    (tmp_path / order.ORDER_FILE).write_text("1 7 0\n2 7 7\n1 10 7\n1 1")
    parser = Parser(str(tmp_path), PARSE)
    assert list(parser.read()) == []
    (tmp_path / "stderr.log").write_text("loss=1\n")
    assert [row["loss"] for row in parser.read(final=True)] == [1, 0.25, 3]


def test_a_stage_without_parse_is_not_watched(tmp_path):
    threads = threading.active_count()
    with order.Recorder(str(tmp_path), None):
        assert threading.active_count() == threads and os.listdir(tmp_path) == []

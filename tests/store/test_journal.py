"""The journal survives being cut or damaged anywhere, and can grow without locking out older readers."""

import json
import shutil
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sweeps
from sweeps.errors import SweepError
from sweeps.store.journal.journal_file import Journal, replay
from sweeps.store.journal.state import State
from sweeps.store.snapshot import Snapshot
from sweeps.store.tables import derived

NODE = {"event": "node", "name": "z", "hardware": {}}


def test_a_journal_cut_at_any_byte_keeps_its_whole_lines_and_can_go_on(tmp_path):
    journal = Journal(tmp_path, State())
    for name in "ab":
        journal.write({"event": "node", "name": name, "hardware": {}})
    journal.close()
    whole = (tmp_path / "journal.jsonl").read_bytes()
    for size in range(len(whole) + 1):
        (tmp_path / "journal.jsonl").write_bytes(whole[:size])
        journal = Journal(tmp_path, replay(tmp_path))
        journal.write({"event": "node", "name": "z", "hardware": {}})
        journal.close()
        assert "".join(replay(tmp_path).nodes) == "ab"[: max(whole[:size].count(b"\n") - 1, 0)] + "z"


@pytest.fixture(scope="module")
def lines(format1):
    """A real launch's journal, and a second launch that retries the failed stage twice and reruns another."""
    first = (format1 / "out/journal.jsonl").read_bytes().splitlines(keepends=True)
    launch, ok_start, ok_end, start, failure = (json.loads(first[n]) for n in (1, 9, 10, 15, 16))
    more = [
        {**launch, "provenance": {**launch["provenance"], "command": ["again"]}},
        {"event": "reset", "jobs": [ok_start["job"]]},
        {**start, "attempt": 2},
        {"event": "withdraw", "job": start["job"], "attempt": 2},
        {**start, "attempt": 2},
        {**failure, "attempt": 2},
        {**ok_start, "attempt": 2},
        {**ok_end, "attempt": 2, "metrics": {"excess": 99}},
        json.loads(first[-1]),
    ]
    return first + [json.dumps(event, separators=(",", ":")).encode() + b"\n" for event in more]


def results(state):
    return {key: (a.number, a.metrics) for key in state.jobs if (a := state.last(key)) and a.status == "ok"}


def check_recovery(folder, lines, number, instead):
    path, lost, told = folder / "journal.jsonl", json.loads(lines[number]), []
    path.write_bytes(b"".join(lines))
    whole = replay(folder)
    path.write_bytes(broken := b"".join([*lines[:number], instead, *lines[number + 1 :]]))
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        if lost["event"] == "runs":
            with pytest.raises(SweepError, match="Launch the same spec again"):
                Snapshot(folder)
        else:
            assert len(Snapshot(folder).runs) == 4
            assert [f"line {number + 1} is damaged" in str(w.message) for w in heard] == [True] * bool(
                instead
            )
    assert path.read_bytes() == broken

    journal = Journal(folder, replay(folder), told.append)
    journal.write(NODE)
    journal.close()
    state = replay(folder)
    assert state == journal.state and state.sweep_id and not state.damaged
    if instead or number == 0:
        assert (folder / "journal.damaged.1.jsonl").read_bytes() == broken
        assert len(told) == 1 and "journal.damaged.1.jsonl" in told[0]
    else:
        assert len(told) == 1 and "is raised to results format 2" in told[0]
    # Every result that the line was not about stands, and none is made up.
    expected, found = results(whole), results(state)
    if lost["event"] in ("start", "end"):
        assert found.pop(lost["job"], None) in (None, expected.pop(lost["job"], None))
    assert found == expected
    assert {key for key in results(state) if state.last(key).code not in state.code} == state.stale
    assert bool(state.stale) == (lost["event"] == "code")
    for key, history in state.jobs.items():
        assert len({attempt.number for attempt in history.attempts}) == len(history.attempts)
        for attempt in history.attempts:
            assert (attempt.status == "running") == (state.running.get(key) is attempt)
            if lost["event"] == "launch":  # no attempt gets another launch's provenance
                command = state.launches[attempt.launch - 1]["provenance"]["command"]
                assert command == [] or (command == ["again"]) == (attempt.number == 2)


def test_any_one_line_can_be_removed(lines, tmp_path_factory):
    for number in range(len(lines)):
        check_recovery(tmp_path_factory.mktemp("removed"), lines, number, b"")


@settings(max_examples=120)
@given(st.data())
def test_any_one_line_can_be_damaged(lines, tmp_path_factory, data):
    line = lines[number := data.draw(st.sampled_from(range(len(lines))))]
    at, event = data.draw(st.integers(1, len(line) - 2)), json.loads(line)
    del event[data.draw(st.sampled_from([key for key in event if key != "wrote"]))]
    ways = [line[:at], line[:at] + b"\0" * 9 + line[at + 9 : -1], line[:at] + b"\xff" + line[at:-1], b"[]"]
    instead = data.draw(st.sampled_from([*ways, json.dumps(event).encode()]))
    check_recovery(tmp_path_factory.mktemp("damaged"), lines, number, instead + b"\n")


def test_results_can_be_analysed_without_their_launch(format1, tmp_path):
    folder = shutil.copytree(format1 / "out", tmp_path / "out")
    lines = (folder / "journal.jsonl").read_bytes().splitlines(keepends=True)
    (folder / "journal.jsonl").write_bytes(b"".join([lines[0], b"oops\n", *lines[2:]]))
    with pytest.warns(UserWarning, match="line 2 is damaged"):
        found = sweeps.load(folder)
    assert list(found.runs["audit.excess"][:2]) == [0, 2] and len(found.metrics) == 3


def test_lines_that_another_launch_wrote_are_never_cut_off_or_mixed_with_ours(tmp_path):
    frozen, outdated = Journal(tmp_path, State()), replay(tmp_path)
    other = Journal(tmp_path, replay(tmp_path))
    other.write(NODE)
    other.close()
    written = (tmp_path / "journal.jsonl").read_bytes()
    with pytest.raises(OSError, match="another process has written"):
        frozen.write(NODE)
    frozen.close()
    for state in (outdated, State()):
        with pytest.raises(SweepError, match="changed while it was read"):
            Journal(tmp_path, state)
    assert (tmp_path / "journal.jsonl").read_bytes() == written


@pytest.mark.parametrize("apart", [False, True])
def test_a_replicas_fields_are_read_also_where_earlier_releases_kept_them_apart(sweep_in, tmp_path, apart):
    sweep = sweep_in(tmp_path, 1)
    sweep.run(0, [{"x": 1}], cpu_wait_seconds=0.5, paused_seconds=60.0, of_a_later_release=1)
    sweep.finish()
    written = [json.loads(line) for line in (tmp_path / "journal.jsonl").read_text().splitlines()]
    assert written[0]["format"] == 2
    if apart:
        replica = written[-2]["replicas"][0]
        written[-2]["more"] = [
            {key: replica.pop(key) for key in ("cpu_wait_seconds", "paused_seconds", "rows")}
        ]
        sweep.state.size = (tmp_path / "journal.jsonl").write_text(
            "".join(json.dumps(e) + "\n" for e in written)
        )
    assert replay(tmp_path) == sweep.state and sweep.state.last("r0/s").replicas[0].rows == 1
    stages = Snapshot(tmp_path).stages.to_pylist()
    assert (stages[0]["cpu_wait_seconds"], stages[0]["paused_seconds"]) == (0.5, 60)


def test_the_format_is_raised_by_the_first_line_that_is_written(format1, tmp_path):
    folder, told = shutil.copytree(format1 / "out", tmp_path / "out"), []
    before = (folder / "journal.jsonl").read_bytes()
    journal = Journal(folder, replay(folder), told.append)
    journal.write()
    assert not told and (folder / "journal.jsonl").read_bytes().startswith(before)
    for _ in range(2):
        journal.write(NODE)
    journal.close()
    assert len(told) == 1 and "format 2" in told[0]
    assert (folder / "journal.jsonl").read_bytes().startswith(before.replace(b'"format":1', b'"format":2'))
    assert replay(folder) == journal.state
    derived.write_all(folder, journal.state)
    assert json.loads((folder / "manifest.json").read_text())["format"] == 2


def test_an_unknown_line_is_damage_in_format_1_and_passed_over_in_format_2_unless_needed(tmp_path):
    def read(version, event):
        events = [{"event": "format", "format": version, "sweep_id": "s"}, event, NODE]
        (tmp_path / "journal.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
        state = replay(tmp_path)
        return len(state.damaged), list(state.nodes)

    assert read(1, {"event": "later"}) == (1, ["z"])
    assert read(2, {"event": "later"}) == (0, ["z"])
    for event in ({"event": "later", "needs": ["later"]}, {**NODE, "later": 1, "needs": ["node.later"]}):
        with pytest.raises(SweepError, match=r"needs '(node.)?later'.*Upgrade"):
            read(2, event)
    with pytest.raises(SweepError, match=r"format 3.*Upgrade"):
        read(3, NODE)

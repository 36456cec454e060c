"""`sweeps export --to tensorboard`. Each run is a folder with one event file."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from sweeps import Results, SweepError
from sweeps.bridges.exported_runs import ExportedRun, runs_of, sweep_id_of

_EVENTS, _DIGEST, _OWNER = "events.out.tfevents.sweeps", ".digest", ".sweep"


def export_to_tensorboard(results: Results, output: Path) -> list[bool]:
    """Bring the sweep's folder under `output` up to date. Return, for each run, whether it had something new."""
    root, sweep, changed = output / _file_name(results.manifest["name"]), sweep_id_of(results), []
    try:
        if (root / _OWNER).exists() and (root / _OWNER).read_text() != sweep:  # another sweep has the name
            root = root.with_name(f"{root.name}-{sweep[:6]}")
        root.mkdir(parents=True, exist_ok=True)
        (root / _OWNER).write_text(sweep)
        there = {folder.name.rpartition("-")[2]: folder for folder in root.iterdir()}
        for run in runs_of(results):
            folder = root / f"{_file_name(run.name)}-{run.id}"
            if there.get(run.id, folder) != folder:  # a new axis changes the runs' names
                there[run.id].rename(folder)
            changed.append(_export(run, folder))
    except OSError as error:
        raise SweepError(f"cannot write to {error.filename or root}: {error.strerror}.") from None
    return changed


def _file_name(name: str) -> str:
    return re.sub(r"[^\w=,.+@-]|^\.", "_", name).encode()[:200].decode(errors="ignore")


def _export(run: ExportedRun, folder: Path) -> bool:
    events, note = folder / _EVENTS, folder / _DIGEST
    if events.exists() and note.exists() and note.read_text() == run.digest:
        return False
    writer = RecordWriter(content := io.BytesIO())
    for event in _events(run, folder.name):
        writer.write(event.SerializeToString())
    folder.mkdir(exist_ok=True)
    note.unlink(missing_ok=True)
    before = events.read_bytes() if events.exists() else b""
    goes_on = content.getvalue().startswith(before)  # a TensorBoard that is open reads only what is appended
    with open(events, "ab" if goes_on else "wb") as file:
        file.write(content.getvalue()[len(before) if goes_on else 0 :])
    note.write_text(run.digest)
    return True


def _events(run: ExportedRun, session: str) -> Iterator[Event]:
    yield Event(wall_time=run.started, file_version="brain.Event:2")
    params = {
        key: str(value) if isinstance(value, int) and abs(value) > 2**53 else value
        for key, value in run.params.items()
    }
    yield Event(wall_time=run.started, summary=hparams_pb(params, session, run.started))
    rows = [
        (time, key, step, value)
        for key, curve in run.curves.items()
        for time, step, value in zip(
            np.maximum.accumulate(curve.times).tolist(),
            curve.steps.tolist(),
            curve.values.tolist(),
            strict=True,
        )
    ]
    for time, key, step, value in sorted(rows, key=lambda row: row[0]):
        yield Event(
            wall_time=time, step=step, summary=Summary(value=[Summary.Value(tag=key, simple_value=value)])
        )
    if run.ended is not None:
        status = {"ok": api_pb2.STATUS_SUCCESS, "stopped": api_pb2.STATUS_UNKNOWN}.get(
            run.status, api_pb2.STATUS_FAILURE
        )
        end = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=run.ended)
        about = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(session_end_info=end))
        entry = Summary.Value(tag=metadata.SESSION_END_INFO_TAG, metadata=about, tensor=metadata.NULL_TENSOR)
        yield Event(wall_time=run.ended, summary=Summary(value=[entry]))

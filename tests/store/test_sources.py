"""Which files an attempt is recorded as depending on."""

import os

from sweeps.node import sources, trace


def test_a_large_file_is_known_by_its_size_and_time(tmp_path):
    path = tmp_path / "large"
    with open(path, "wb") as file:
        file.truncate(trace.LARGE_FILE + 1)
    before = trace.fingerprint(str(path))
    os.utime(path, ns=(1, 1))
    assert before != trace.fingerprint(str(path)) == f"{trace.LARGE_FILE + 1} bytes, modified 1"


def test_outputs_are_told_from_inputs(tmp_path):
    for name in ("in.txt", "out.txt", "cache", "edited.yaml"):
        (tmp_path / name).write_text("before")
    paths = sources.Paths(str(tmp_path), "", str(tmp_path / "results"))
    sources.note_declared(str(tmp_path), paths, None, ["in.txt", "--out=out.txt", "edited.yaml", "5"], [])
    tracer = trace.Tracer(str(tmp_path / trace.TRACE_FILE), [(f"{tmp_path}/", "")], "")
    tracer.on_read(tmp_path / "cache")
    tracer.on_write(tmp_path / "cache")
    for name in ("out.txt", "edited.yaml"):
        (tmp_path / name).write_text("after")
    files, written, warnings = sources.read_trace(str(tmp_path), paths)
    assert (set(files), written) == ({"in.txt", "edited.yaml"}, ["cache"])
    assert files["edited.yaml"] == files["in.txt"] and len(warnings) == 1 and "out.txt" in warnings[0]

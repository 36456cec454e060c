import os
import pty
import subprocess
import sys

from support.launches import write

FILES = {
    "streams.py": """
        import sys, time
        for stream, loss in [(sys.stdout, 2.3), (sys.stderr, 0.9), (sys.stdout, 0.2)]:
            print(f"loss={loss}", file=stream)
            time.sleep(0.1)
    """,
    "cut.txt": "sort: 1,234,567 ns/iter\nfilter -21.5 dB\nclock 3.2e-05 ppm\nrate 12,500\n",
    "wrapped.txt": "a=tensor(0.25) b=np.float32(0.5) c=[79.] d=0.31,\n",
    "bar.txt": "1/2 loss: 0.90" + "\b" * 14 + "2/2 loss: 0.40\x1b[K\x1b[?25h\n",
    "tables.txt": "epoch,loss\n1,0.9\n2,0.4\n,\n\nthreads,seconds\n8,31.5\n",
    "dicts.txt": "{'loss': 0.9, 'epoch': 1.0}\n{'loss': nan, 'epoch': 1.5}\n{'loss': '0.4', 'epoch': 2.0}\n",
    "cases.txt": "name,ms\ninsert,4.5\nlookup,0.2\nerase,1.1\n",
    "arrays.py": """
        import numpy, sweeps
        def run():
            sweeps.current().log(loss=numpy.array([[0.25]]))
            return {"reward": numpy.array([79.0])}
    """,
}
SPEC = r"""
    stages:
      streams: {command: python streams.py, parse: 'loss=(?P<loss>\S+)'}
      cut:
        command: cat cut.txt
        parse: ['(?P<pace>\d+) ns/iter', '(?P<gain>[\d.]+) dB', '(?P<drift>[\d.]+) ppm', 'rate (?P<rate>\S+)']
      wrapped: {command: cat wrapped.txt, parse: 'a=(?P<a>\S+) b=(?P<b>\S+) c=(?P<c>\S+) d=(?P<d>\S+)'}
      bar: {command: cat bar.txt, parse: 'loss: (?P<loss>\S+)'}
      tables: {command: cat tables.txt, parse: csv}
      dicts: {command: cat dicts.txt, parse: jsonl}
      cases: {command: cat cases.txt, parse: csv}
      arrays: {call: "arrays:run", preload: []}
"""
RIGHT = {
    "streams.loss": 0.2, "bar.loss": 0.4, "dicts.loss": 0.4, "arrays.loss": 0.25, "arrays.reward": 79.0,
    "wrapped.a": 0.25, "wrapped.b": 0.5, "wrapped.c": 79.0, "wrapped.d": 0.31,
    "cut.pace": 1234567, "cut.gain": -21.5, "cut.drift": 3.2e-05,
    "tables.loss": 0.4, "tables.epoch": 2, "tables.seconds": 31.5,
}  # fmt: skip


def test_the_tables_get_the_numbers_that_programs_printed(launch, tmp_path):
    write(tmp_path, FILES)
    done = launch(SPEC)
    results = done.results
    assert results.runs.iloc[0][list(RIGHT)].to_dict() == RIGHT
    assert list(results.metrics.query("stage == 'streams'").loss) == [2.3, 0.9, 0.2]
    assert list(results.metrics.query("stage == 'dicts'").epoch) == [1.0, 1.5, 2.0]
    warned = {row.stage for row in results.stages.itertuples() if "`parse" in " ".join(row.warnings)}
    assert warned == {"cut", "cases"}
    assert all(f"'{key}'" in done.output for key in ("rate", "name"))

    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "sweeps", "logs", done.dir, results.runs.run[0], "bar"]
    subprocess.run(command, stdout=theirs, check=True, env=os.environ | {"TERM": "xterm"})
    assert os.read(ours, 1000) == b"==> bar.1/stdout.log <==\r\n2/2 loss: 0.40\r\n"
    os.close(ours)
    os.close(theirs)

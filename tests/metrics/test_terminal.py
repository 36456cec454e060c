import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeps.metrics.output.screen import LONGEST_LINE, Screen
from sweeps.metrics.output.terminal import cause_of, failure_lines, last_lines


def shown(*chunks):
    screen = Screen()
    return [line for chunk in chunks for line in screen.feed(chunk)] + screen.finish()


@pytest.mark.parametrize(
    ("output", "lines"),
    [
        ("\ufeffa\r\n\r\nb\tc", ["a", "", "b\tc"]),
        ("loss 0.90\b\b\b\b0.4\n", ["loss 0.90", "loss 0.4"]),
        ("loss 0.90" + "\b \b" * 4 + "0.4\n", ["loss 0.90", "loss 0.4"]),
        ("loss 0.125\rloss 0.5\r\n", ["loss 0.125", "loss 0.5"]),
        ("loss 0.125\x1b[5D0.5\x1b[K\x1b[?25h\n", ["loss 0.125", "loss 0.5"]),
        ("loss 1\x1b[2K\x1b[Gloss 2\x1b[6G3\n", ["loss 1", "loss 2", "loss 3"]),
        ("loss \x1b71\x1b82", ["loss 1", "loss 2"]),
        ("a 1\nb 1\n\x1b[2Aa 2\nb 2\n", ["a 1", "b 1", "a 2", "b 2"]),
        ("loss\x1b[2C1\a\n", ["loss  1"]),
        ("\x1b]0;title 9\x07loss \x1b[38:5:2m1\x1b(B\x1b[m \x1b]8;;file:///x\x1b\\x\n", ["loss 1 x"]),
    ],
)
def test_each_state_of_a_line_is_given_once(output, lines):
    assert [line.text for line in shown(output.encode())] == lines


@given(st.lists(st.sampled_from([*"a é━\r\n\b", "\x1b[A", "\x1b[2K", "\x1b[31m", "\x1b]0;t\x1b\\"])))
def test_it_does_not_matter_where_the_bytes_are_cut(pieces):
    data = "".join(pieces).encode()
    texts = [line.text for line in shown(*(bytes([byte]) for byte in data))]
    assert texts == [line.text for line in shown(data)]


def test_an_endless_line_is_left_out():
    assert [line.text for line in shown(b"a\n", b"x" * LONGEST_LINE, b"loss 1\nb")] == ["a", "b"]


def test_the_last_lines_hold_a_bars_last_state(tmp_path):
    (tmp_path / "log").write_text("old\nstart\n\n\r1/3\r2/3\b\b\b3/3\x1b[K\n\x1b[31mend\x1b[0m")
    assert last_lines(tmp_path / "log", 3) == ["start", "3/3", "end"]


HYDRA = """
import hydra
@hydra.main(config_path=None, version_base=None)
def main(config):
    1 / 0
main()
"""
AT_EXIT = """
class Loader:
    def __del__(self): raise OSError("closed")
class Diverged(Exception): pass
loader = Loader()
try: {}["k"]
except KeyError: raise Diverged("at step 3\\nTry a lower rate.")
"""


@pytest.mark.parametrize(
    ("code", "arguments", "cause"),
    [
        (HYDRA, [], "ZeroDivisionError: division by zero"),
        (HYDRA, ["rate=1"], "Could not override 'rate'."),
        (AT_EXIT, [], "Diverged: at step 3"),
        ("raise RuntimeError('in loading:\\n\\tmissing w')", [], "RuntimeError: in loading: missing w"),
        ("import argparse; argparse.ArgumentParser().parse_args()", ["-x"], "p.py: error: unrecognized arguments: -x"),
        ("import subprocess; subprocess.run(['sh', '-c', 'echo error: no disk >&2; exit 1'], check=True)", [], "error: no disk"),
        ("import sys; print('loading', file=sys.stderr); sys.exit('no data')", [], "no data"),
        ("exit(1)", [], "exited with code 1"),
    ],
)  # fmt: skip
def test_the_cause_of_a_real_failure(tmp_path, code, arguments, cause):
    (tmp_path / "p.py").write_text(code)
    done = subprocess.run([sys.executable, "p.py", *arguments], cwd=tmp_path, capture_output=True, text=True)
    found = cause_of(f"exited with code {done.returncode}\n{done.stderr}")
    assert found.removeprefix("__main__.") == cause  # Python 3.10 names that module too


def test_the_first_rank_to_fail_is_found_under_torchruns_report(tmp_path):
    def traceback(prefix, error):
        return [
            prefix + line for line in ("Traceback (most recent call last):", '  File "t.py", line 3', error)
        ]

    lines = [
        *traceback("[rank1]: ", "ValueError: bad batch"),
        *traceback("[rank0]: ", "RuntimeError: Connection closed by peer"),
        *traceback("", "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "),
        *["Failures:", "  error_file: <N/A>", "=" * 60] * 20,
    ]
    (tmp_path / "log").write_text("\n".join(lines))
    assert cause_of("\n".join(lines)) == "ValueError: bad batch"
    assert cause_of("\n".join(failure_lines(tmp_path / "log", 40))) == "ValueError: bad batch"

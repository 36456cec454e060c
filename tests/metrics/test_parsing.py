import pytest

from sweeps.metrics import parsing
from sweeps.metrics import rows as metrics


@pytest.mark.parametrize(
    ("output", "rows"),
    [
        (
            "Hello, world\nname,ms\nfast,1.5\nwarming, up\nname,ms\nslow,2\n",
            [{"name": "fast", "ms": 1.5}, {"name": "slow", "ms": 2}],
        ),
        ("starting\n42\nn,ms\r\n1,nope\n2,3\n", [{"n": 1, "ms": "nope"}, {"n": 2, "ms": 3}]),
        ("ms\n1\n2\n", [{"ms": 1}, {"ms": 2}]),
        ('a,b\n"x, y",1e3\nz,NA\n', [{"a": "x, y", "b": 1000.0}, {"a": "z", "b": "NA"}]),
        ("nothing here\n", []),
    ],
)
def test_csv_is_found_among_other_lines(tmp_path, output, rows):
    (tmp_path / "stdout.log").write_text(output)
    assert bool(parsing.parse_output(str(tmp_path), "csv")) == (not rows)
    assert list(metrics.read_rows(tmp_path / "metrics.jsonl")) == rows


@pytest.mark.parametrize(
    ("pattern", "output", "warning"),
    [
        (r"loss (?P<loss>[\d.]+)", "loss 0.5\nloss 3.2e-05\n", "only the first part of a number as 'loss'"),
        (r"loss (?P<loss>\d+)", "loss 0.5\n", "only the first part of a number as 'loss'"),
        (r"loss (?P<loss>[\d.]+)", "loss 0.5\nloss nan\n", "passes over lines whose 'loss' is nan"),
        (r"gain (?P<gain>[\d.]+)", "gain 0.5\ngain -0.25\n", "passes over lines whose 'gain' is nan"),
        (r"acc (?P<acc>\S+)", "acc 55.0%\n", "reads 'acc' as text, for the '%'"),
        (r"acc (?P<acc>\S+)", "accuracy=1\n", "matched no line"),
        (r"loss (?P<loss>\S+)", "loss 3.2e-05\nloss nan\nloss -1\n", None),
        (r"epoch (?P<epoch>\d+)", "epoch 3/10\nepoch 4.\nloss nan\n", None),
        (r"v(?P<major>\d+)\.(?P<minor>\d+) (?P<kind>\S+)", "v2.13 8bit\n", None),
    ],
)
def test_a_pattern_that_misreads_numbers_gets_a_warning(tmp_path, pattern, output, warning):
    (tmp_path / "stdout.log").write_text(output)
    found = parsing.parse_output(str(tmp_path), [pattern])
    assert len(found) == bool(warning) and all(warning in text for text in found)

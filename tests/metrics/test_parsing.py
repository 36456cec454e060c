import math

import numpy as np
import pytest
import torch

from sweeps.metrics import rows as metrics
from sweeps.metrics.output import parsing


@pytest.fixture
def parsed(tmp_path):
    """The rows and warnings of an output, which must be the same when it arrives a byte at a time."""

    def parsed(output, parse):
        parse = parse if parse in ("csv", "jsonl") or isinstance(parse, list) else [parse]
        live, rows, data = parsing.Parser(str(tmp_path), parse), [], output.encode()
        with open(tmp_path / "stdout.log", "wb", 0) as log, open(tmp_path / "output.order", "wb", 0) as order:
            for size in range(1, len(data) + 1):
                log.write(data[size - 1 : size])
                order.write(b"1 %d 0\n" % size)
                rows += live.read()
        rows += live.read(final=True)
        (tmp_path / ".sweeps.metrics.jsonl").unlink(missing_ok=True)
        warnings = parsing.parse_output(str(tmp_path), parse)
        assert repr(list(metrics.read_rows(tmp_path / ".sweeps.metrics.jsonl"))) == repr(rows)
        assert warnings == live.warnings()
        return rows, warnings

    return parsed


def is_just(warnings, warning):
    return len(warnings) == bool(warning) and all(warning in text for text in warnings)


LOSSES = [{"epoch": 1, "loss": 0.9}, {"epoch": 2, "loss": 0.4}]
LABELS = "a row for each 'name', and runs.parquet holds only the last. All are in metrics.parquet"


@pytest.mark.parametrize(
    ("output", "rows", "warning"),
    [
        ("Hello, world\nname,ms\nfast,1.5\nwarming, up\nname,ms\nslow,2\n", [{"name": "fast", "ms": 1.5}, {"name": "slow", "ms": 2}], LABELS),
        ("starting\n42\nn,ms\r\n1,nope\n2,3\n", [{"n": 1, "ms": "nope"}, {"n": 2, "ms": 3}], None),
        ("ms\n1\nwarming\n2\n", [{"ms": 1}, {"ms": 2}], None),
        ('a,b\n"x, y",1e3\nz,NA\n', [{"a": "x, y", "b": 1000.0}, {"a": "z", "b": None}], None),
        ("nothing here\n", [], "found no rows"),
        ("epoch,loss\n1,0.9\n2,0.4\n,\n\nthreads,seconds\n8,31.5", [*LOSSES, {"threads": 8, "seconds": 31.5}], None),
        ("epoch,loss\n1,0.9\n2,0.4\nthreads,seconds\n8,31.5", [*LOSSES, {"threads": 8, "seconds": 31.5}], None),
        ("epoch,loss\n1,0.9\na,b,c\n1,2,3\n2,0.4\n", [LOSSES[0], {"a": 1, "b": 2, "c": 3}, LOSSES[1]], None),
        ("epoch,loss\n1,0.9\n2,0.4\n\nseconds\n31.5", [*LOSSES, {"seconds": 31.5}], None),
        ("epoch,loss\n1,0.9\n\nwait, saving\n2,0.4\ndone\n7\n", LOSSES, None),
        ("name,ms\na,1\nname,kb\na,2\n", [{"name": "a", "ms": 1}, {"name": "a", "kb": 2}], None),
        ("name,ms\na,timeout\nb,2\n", [{"name": "a", "ms": "timeout"}, {"name": "b", "ms": 2}], LABELS),
        ("name,ms\na,1\nb,oom\nc,2\n", [{"name": "a", "ms": 1}, {"name": "b", "ms": "oom"}, {"name": "c", "ms": 2}], LABELS),
        ("name,ms\na,1\nkind,kb\na,2\n", [{"name": "a", "ms": 1}, {"name": "kind", "ms": "kb"}, {"name": "a", "ms": 2}], "an empty line before|'name'"),
        ("threads,ms\n1,8\n2,4\n", [{"threads": 1, "ms": 8}, {"threads": 2, "ms": 4}], "each 'threads'"),
        ("epoch,split,loss\n1,a,2\n1,b,3\n", [{"epoch": 1, "split": "a", "loss": 2}, {"epoch": 1, "split": "b", "loss": 3}], None),
        ("\ufeffRun 1\nepoch;loss\n1;0.9\n;\n2;0.4\n", LOSSES, None),
        ("epoch\tloss\n1\t0.9\n2\t0.4\n", LOSSES, None),
        ("epoch, loss,\n1, 0.9,\n2, 0.4,\n", LOSSES, None),
        ("epoch,loss\n1,tensor(0.9, grad_fn=<SumBackward0>)\n\r 50%\r    \r\x1b[1m2,0.4\x1b[0m\n", LOSSES, None),
        (",ms\n0,1.5\n", [{"column_1": 0, "ms": 1.5}], None),
        ("epoch,loss\n-,-\n1,0.9\n2,0.4\n", LOSSES, None),
        ("epoch,gain\n1,(0.4)\n", [{"epoch": 1, "gain": "(0.4)"}], "may stand for a minus"),
        ("epoch;loss\n1;0,9\n", [{"epoch": 1, "loss": "0,9"}], "ambiguous"),
        ("epoch,loss\n1,0.9\n2,0,4\n", LOSSES[:1], "more or fewer cells"),
    ],
)  # fmt: skip
def test_csv_is_found_among_other_lines(parsed, output, rows, warning):
    found, warnings = parsed(output, "csv")
    expected = warning.split("|") if warning else []
    assert found == rows
    assert len(warnings) == len(expected) and all(part in " ".join(warnings) for part in expected)


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ({"loss": "0.4", "lr": "5e-05", "tag": "v1", "done": True}, {"loss": 0.4, "lr": 5e-05, "tag": "v1", "done": True}),
        ({"a": math.nan, "b": -math.inf, "c": None, "d": -1}, {"a": math.nan, "b": -math.inf, "c": None, "d": -1}),
        ({"a": torch.tensor(0.5, requires_grad=True) / 2, "b": np.float32(0.5), "c": np.array([79.0])}, {"a": 0.25, "b": 0.5, "c": 79.0}),
        ({"val": {"acc": 0.5, 5: 0.75}, "sizes": (8, 4), "f": len}, {"val.acc": 0.5, "val.5": 0.75, "sizes": [8, 4], "f": None}),
        ("{'a': __import__('os').abort()}", {"a": "__import__('os').abort()"}),
        ('{"tag": "1.10", "loss": NaN}', {"tag": "1.10", "loss": math.nan}),
        ("\r 10%|#  |\r          \r{'loss': 1}", {"loss": 1}),
    ],
)  # fmt: skip
def test_jsonl_reads_json_and_printed_dicts(parsed, line, row):
    assert repr(parsed(f"{{curly}} start\n{{1, 2}}\n{line}\n", "jsonl")) == repr(([row], []))


def test_quoted_numbers_in_json_stay_text_with_a_warning(parsed):
    rows, warnings = parsed('{"a": "0.9", "v": "1.10"}\n{"a": "0.4", "v": "1.10"}\n', "jsonl")
    assert rows[1] == {"a": "0.4", "v": "1.10"} and is_just(
        warnings, "'a' as text, as its numbers are in quotes"
    )


def test_a_dict_that_cannot_be_read_gets_a_warning(parsed):
    rows, warnings = parsed('{"a": 1}\n{"a": 2}{"a": 3}\n', "jsonl")
    assert rows == [{"a": 1}] and is_just(warnings, "passes over lines in braces")


@pytest.mark.parametrize(
    "text",
    [
        *(torch.tensor(0.25), torch.tensor([[0.25]]).double(), torch.tensor(0.5, requires_grad=True) / 2),
        *map(repr, (np.float32(0.25), np.array([0.25], np.float32), np.array(0.25))),
        *("tensor(0.25, device='cuda:0', grad_fn=<NllLossBackward0>)", "Array(0.25, dtype=float32)"),
        *("tf.Tensor(0.25, shape=(), dtype=float32)", np.array([0.25]), "0.25,", "0.25]", "0.25.", "(0.25,)"),
    ],
    ids=str,
)
def test_a_wrapped_number_is_a_number(parsed, text):
    assert parsed(f"a={text!s}\n", [r"a=(?P<word>\S+)", "a=(?P<all>.*)"]) == (
        [{"word": 0.25, "all": 0.25}],
        [],
    )


@pytest.mark.parametrize(
    ("pattern", "output", "warning"),
    [
        (r"rate (?P<x>[\d.]+)", "rate 12,500", "records NaN"),
        (r"acc (?P<acc>\S+)", "acc 55.0%\n", "reads 'acc' as text, for the '%'"),
        (r"a=(?P<a>\S+)", "a=0.5,b=2", "for the ','"),
        (r"rate (?P<rate>\S+)", "rate 900\nrate 12,500\n", "'rate' as text, for the comma in its number, which is ambiguous"),
        (r"r (?P<x>\S+)", "r tensor([0.1, 0.2])", "begins a list"),
        (r"r (?P<x>\S+)", "r [79. 80.]", "begins a list"),
        (r"loss (?P<x>\S+)", "loss 0.5\nloss curve saved", "as a number in some lines and as text in others"),
        (r"(?P<name>\w+): (?P<ms>\S+) ms", "a: 1 ms\nb: 2 ms", LABELS),
        (r"acc (?P<acc>\S+)", "accuracy=1\n", "matched no line"),
        (r"loss (?P<loss>\S+)", "loss 3.2e-05\nloss nan\nloss -1\n", None),
        (r"epoch (?P<epoch>\d+)", "epoch 3/10\nepoch 4.\nepoch 5, loss nan\nepoch 6,0.25\nepoch 7done", None),
        (r"v(?P<major>\d+)\.(?P<minor>\d+) (?P<kind>\S+)", "v2.13 8bit\n", None),
        (r"(?P<a>\d+),(?P<b>\d+)", "12,500", None),
        (r"(?P<x>\d+) done", "shard-3 done\n1-4 done\n...5 done\nsize10 done", None),
        (r"(?P<at>\S+) (?P<x>\S+)", "10:00:01 5\n10:00:02 4", None),
    ],
)  # fmt: skip
def test_a_pattern_gets_a_warning_where_there_is_doubt(parsed, pattern, output, warning):
    assert is_just(parsed(output, pattern)[1], warning)


@pytest.mark.parametrize(
    ("pattern", "line", "value"),
    [
        (r"loss (?P<x>[\d.]+)", "loss 3.2e-05", 3.2e-05),
        (r"loss (?P<x>\d+)", "loss 0.5", 0.5),
        (r"rate (?P<x>\d+)\S* s", "rate 1.5 s", 1.5),
        (r"(?P<x>\d+) ns/iter", "sort: 1,234,567 ns/iter", 1234567),
        (r"(?P<x>[\d.]+) s", "took 1,234.5 s", 1234.5),
        (r"(?P<x>\d+) s", "7 took 1.5 s", 1.5),
        (r"(?P<x>[\d.]+) dB", "filter -21.5 dB", -21.5),
        (r"gain\D*(?P<x>[\d.]+)", "gain: \u221221.5", -21.5),
        (r"(?P<x>[-\d.]+) ppm", "clock 3.2e-05 ppm", 3.2e-05),
        (r"e (?P<x>[\d.]+)", "e 1.5D-03", 1.5e-03),
        (r"loss.*(?P<x>\d+\.\d+)", "loss 12.5", 12.5),
        (r"loss (?P<x>[\d.]+)", "loss nan", math.nan),
        (r"loss (?P<x>\d+\.\d+) ok", "loss inf ok", math.inf),
        (r"gain (?P<x>[\d.]+)", "gain -0.25", -0.25),
        (r"lr [\d.]+ loss (?P<x>\S+)", "lr 1e-05 loss 2", 2),
        (r"loss (?P<x>[\d.]+)", "loss tensor(0.4)", 0.4),
        (r"rate (?P<x>[\d.]+)", "rate 0,5 s", math.nan),
        (r"n (?P<x>\d+) ok", "n 1,000 ok", math.nan),
    ],
)
def test_a_number_is_read_whole_or_has_no_value(parsed, pattern, line, value):
    assert repr(parsed(line, pattern)[0]) == repr([{"x": value}])


def test_a_bar_in_the_style_of_keras_gives_each_of_its_values(parsed):
    output, width = "", 0
    for epoch in ([0.9125, 0.9125, 0.5], [0.5]):
        for step, loss in enumerate(epoch):
            bar = f"\x1b[1m{step}/3\x1b[0m \x1b[32m━━\x1b[0m 2ms/step - loss: {loss}"
            output, width = output + "\b" * width + "\r" + bar, len(bar) - 17
        output, width = output + "\n", 0
    assert parsed(output, r"loss: (?P<loss>\S+)") == ([{"loss": 0.9125}, {"loss": 0.5}, {"loss": 0.5}], [])


@pytest.mark.parametrize("logged", ["", '{"a": 1}\n', '{"a": 1}', '\n{"a": 1}\n\n'])
def test_the_stages_own_rows_can_be_told_from_parsed_ones(tmp_path, logged):
    (path := tmp_path / ".sweeps.metrics.jsonl").write_text(logged)
    (tmp_path / "stdout.log").write_text('{"a": 2}\n\n{"a": 3}\n')
    parsing.parse_output(str(tmp_path), "jsonl")
    own = [{"a": 1}] if logged else []
    assert list(metrics.own_rows(path)) == own and metrics.survey(path).broken == 0
    assert list(metrics.read_rows(path)) == [*own, {"a": 2}, {"a": 3}]


def test_an_array_of_one_is_logged_as_its_element():
    logged = {"a": np.array([79.0]), "b": {"c": torch.tensor([[0.25]])}, "list": [64], "two": np.ones(2)}
    assert metrics.as_row(logged) == {"a": 79.0, "b.c": 0.25, "list": [64], "two": [1.0, 1.0]}

import numpy as np
import pytest

from sweeps import SweepError
from tasks import series


def load(tmp_path, text):
    (tmp_path / "s.csv").write_bytes(text.encode())
    return series.load(str(tmp_path / "s.csv"), 0, 0, 0).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n-3,4e1\n5.5,6",
        '\ufeff"1.5","2"\r\n"-3","4e1"\r\n"5.5","6"\r\n\r\n',
        "load;price, net\n1.5;2\n-3;4e1\n5.5;6\n;\n",
        "Meters, by hour\n\na\tb\n1.5\t2\n-3\t4e1\n5.5\t6\n",
        "0,1\n1.5, 2\n-3, 4e1\n5.5, 6\n",
        ",1.5,2,\n,-3,4e1,\n,5.5,6,\n",
        " 1.5   2\n  -3 4e1\n 5.5   6\n",
    ],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, text):
    assert load(tmp_path, text) == [[1.5, -3, 5.5], [2, 40, 6]]


def test_one_column_is_one_series(tmp_path):
    assert load(tmp_path, "load in kW\n1.5\n2.5\n") == [[1.5, 2.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n#N/A\n3\n", "row 2, column 1: '#N/A' is not a finite number"),
        ("#N/A\n2\n3\n", "row 1, column 1"),
        ("a\n1\n\n3\n", "row 3, column 1: the cell is empty"),
        ("a,b\n1,2\n,\n3,4\n", "row 3, column 1: the cell is empty"),
        ("a,b\n1,2\n3\n", "row 3, column 2"),
        ("1,2\n3\n", "row 2, column 2"),
        ("a,b\n1,\n3,\n", "row 2, column 2"),
        ("1;2,5\n3;4,5\n", "row 1, column 2: '2,5'"),
        ("1,2\n3,1e99\n", "row 2, column 2"),
        ("a,b\n", "no rows of numbers"),
        ("", "no rows of numbers|must be a table"),
    ],
)
def test_a_gap_is_an_error_that_names_its_row(tmp_path, text, message):
    with pytest.raises(SweepError, match=message):
        load(tmp_path, text)


def test_a_gap_in_an_array_is_named_too(tmp_path):
    np.save(tmp_path / "s.npy", [[1, 2], [3, np.nan]])
    with pytest.raises(SweepError, match="row 2, column 2: 'nan'"):
        series.load(str(tmp_path / "s.npy"), 0, 0, 0)

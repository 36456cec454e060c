import csv
import math

import pytest
from report.folders import failed, write_sweep

from sweeps.report.page import write_report

SCRIPT = "</script><script>window.ran = 1</script><img src=//127.0.0.1:9/x onerror='window.ran = 1'>"


@pytest.fixture
def visit(browser):
    """Opens a report. Whatever a test then does, the page may ask for nothing and complain of nothing."""
    page, requests, complaints, opened = browser.new_page(), [], [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)

    def open_report(path):
        opened.append(path.as_uri())
        page.goto(path.as_uri())
        assert page.locator(".problem").all_inner_texts() == []
        assert page.evaluate("document.images.length && [...document.images].every(i => i.naturalWidth)")
        return page

    yield open_report
    page.close()
    assert [url for url in requests if not url.startswith("data:")] == opened
    assert complaints == []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    def train(name, width, **_):
        if name == SCRIPT and width == 100:
            return failed(SCRIPT, stderr=SCRIPT)
        return {"loss": math.nan if (name, width) == ("=1+1", 9) else -width / 4, SCRIPT: 2**60 + 1}

    grid = {"name": ["=1+1", SCRIPT], "width": [10, 9, 100]}
    return write_report(write_sweep(tmp_path_factory.mktemp("page"), grid, train, params={"fixed": "@a"}))


def column(page, name):
    position = page.locator("#table th").all_text_contents().index(name)
    return page.locator(f"#table td:nth-child({position + 1})").all_text_contents()


def sort_by(page, name):
    page.locator("#table th").get_by_text(name, exact=True).click()
    return column(page, name)


def test_the_table_sorts_as_numbers_with_missing_values_last(visit, report):
    page = visit(report)
    assert sort_by(page, "width") == ["9", "9", "10", "10", "100", "100"]
    assert sort_by(page, "train.loss") == ["-25", "-2.5000", "-2.5000", "-2.2500", "NaN", ""]
    assert sort_by(page, "train.loss") == ["-2.2500", "-2.5000", "-2.5000", "-25", "NaN", ""]
    assert sort_by(page, "status")[:2] == ["failed", "ok"]


def test_the_table_filters_by_words_and_by_comparisons(visit, report):
    page = visit(report)
    for query, widths in {
        "FAILED": ["100"],
        "width=10": ["10", "10"],
        "onerror width < 50": ["10", "9"],
        "loss>-100 width!=10": ["100", "9"],
        "nothing-like-this": [],
    }.items():
        page.fill("#filter", query)
        assert column(page, "width") == widths, query


def test_a_script_in_a_value_a_name_or_a_log_is_shown_as_text(visit, report):
    page = visit(report)
    assert column(page, "name")[3] == SCRIPT
    assert column(page, f"train.{SCRIPT}")[0] == str(2**60 + 1)
    assert page.locator("#failures pre").inner_text() == SCRIPT
    assert page.evaluate("[window.ran, document.scripts.length]") == [None, 2]


def test_the_saved_csv_has_the_filtered_rows_and_no_live_formula(visit, report):
    page = visit(report)
    page.fill("#filter", "width=10")
    with page.expect_download() as download:
        page.click("#export")
    with open(download.value.path(), newline="") as file:
        rows = [(row["name"], row["train.loss"], row["fixed"]) for row in csv.DictReader(file)]
    assert rows == [("'=1+1", "-2.5", "'@a"), (SCRIPT, "-2.5", "'@a")]


def test_ten_thousand_runs_are_paged_and_sorted_as_a_whole(visit, tmp_path):
    grid = {"a": list(range(100)), "b": list(range(100))}
    path = write_report(write_sweep(tmp_path, grid, lambda a, b, **_: {"loss": 20_000 - 100 * a - b}))
    assert path.stat().st_size < 3_000_000
    page = visit(path)
    assert sort_by(page, "train.loss") == [str(10_001 + row) for row in range(25)]
    page.click("#next")
    assert (column(page, "train.loss")[0], page.inner_text("#count")) == ("10026", "26 to 50 of 10,000")

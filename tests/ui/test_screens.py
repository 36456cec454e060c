"""Each screen does its job in Chromium, against a sweep that runs."""

import re

import pytest
from report.folders import Ended, write_sweep

from support.launches import sweeps_command, write
from support.processes import eventually

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)
pytestmark = pytest.mark.slow

SCRIPT = "<img src=x onerror='window.ran = 1'><a href='//127.0.0.1:9/'>"
TRAIN = """
    import json, math, os, pathlib, sys, time

    method, lr, seed = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><script>window.ran = 1</script></svg>'
    pathlib.Path(os.environ["SWEEPS_DIR"], "sample.svg").write_text(svg)
    assert (lr, seed) != (1, 0), "out of luck"
    for step in range(1000):
        while step > 2 and not os.path.exists(f"step{step}"):
            if lr < 1 or seed == 1:
                sys.exit()
            time.sleep(0.05)
        loss = math.nan if (lr, seed, step) == (1, 1, 2) else lr + (method == "b") + seed**2 / 50 + 1 / (step + 1)
        print(json.dumps({"step": step, "loss": loss}))
"""
SPEC = """
    grid: {lr: [0.01, 0.1, 1], method: [a, b], seed: [0, 1, 2]}
    stages:
      train: {command: "python train.py {method} {lr} {seed}", parse: jsonl, grace: 0}
    metrics:
      loss: {of: train.loss, goal: min}
"""
# A server that a test has ended; and an older Plotly, when a chart is redrawn during a brush.
HARMLESS = re.compile("net::|unrecognized GUI edit: selections")


@pytest.fixture
def visit(browser, serve):
    """Opens the page. Whatever a test then does, it may ask only its own server, and run no one else's script."""
    context = browser.new_context(
        viewport={"width": 1280, "height": 1900}, permissions=["clipboard-read", "clipboard-write"]
    )
    page, requests, errors, servers = context.new_page(), [], [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.on("console", lambda message: None if HARMLESS.search(message.text) else errors.append(message.text))

    def open_page(folder, view=""):
        servers.append(serve(folder))
        page.goto(f"{servers[-1].address}#{view}")
        return page, servers[-1]

    yield open_page
    assert not page.evaluate("window.ran") and "could not be made" not in page.content()
    context.close()
    assert not errors and all(url.startswith(servers[0].origin) for url in requests)


def traces(page, chart):
    return page.evaluate("name => document.querySelector(`[data-chart='${name}']`)?.data ?? []", chart)


def test_a_running_sweep_is_watched_compared_and_cancelled(visit, start, tmp_path):
    write(tmp_path, {"train.py": TRAIN})
    (results := tmp_path / "results").mkdir()
    page, server = visit(results)
    expect(page.get_by_text("There is no sweep in")).to_be_visible()
    assert "token" not in page.url
    launch = start(SPEC, "--cpus", 3, out=results / "grid")
    card = page.locator("article")
    expect(card).to_contain_text(re.compile(r"running.*16 of 18.*Failed\s*2.*provisional", re.S))
    assert f"sweeps ui {results.name}/grid" in launch.output

    card.get_by_role("link", name="grid").press("Enter")
    expect(page.locator(".failure summary")).to_contain_text("2 failed train: AssertionError: out of luck")
    expect(page.locator("[data-panel=nodes] li")).to_have_count(2)
    page.keyboard.press("/")
    page.keyboard.type("method=a lr=1 seed=2")
    expect(page.locator("#count")).to_have_text("1 of 18")
    eventually(lambda: [t["x"] for t in traces(page, "train.loss")] == [[0, 1, 2]])
    (tmp_path / "step3").touch()
    eventually(lambda: [t["x"] for t in traces(page, "train.loss")] == [[0, 1, 2, 3]])
    expect(page.locator("tbody tr")).to_contain_text("step 3, loss 1.33")

    page.get_by_label("Filter the runs").fill("lr<1")
    page.get_by_label("Group over seeds").check()
    page.get_by_label("Log y").check()
    eventually(lambda: sum(t.get("fill") == "toself" for t in traces(page, "train.loss")) == 4)
    box = page.locator("[data-chart=parallel] .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 0.45 * box["width"], box["y"] + 0.05 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.55 * box["width"], box["y"] + 0.4 * box["height"], steps=5)
    page.mouse.up()
    expect(page.get_by_label("Filter the runs")).to_have_value("lr<1 method=b")
    page.reload()  # the view is in the address
    expect(page.locator("#count")).to_have_text("6 of 18")
    expect(page.get_by_label("Log y")).to_be_checked()
    eventually(lambda: sum(len(t["x"]) for t in traces(page, "scatter")) == 6)

    for row in (0, 3):
        page.locator("tbody input").nth(row).check()
    page.get_by_role("link", name="side by side").click()
    expect(page.locator(".differs th").first).to_have_text("lr")
    expect(page.locator("#code")).to_contain_text("were the same")

    page.get_by_role("link", name="Compare").click()
    page.get_by_label("Baseline").select_option("method=a")
    printed = sweeps_command("compare", results / "grid", "--baseline=method=a").stdout.splitlines()
    expect(page.locator("#verdicts p").first).to_have_text(printed[0])
    assert page.locator("#verdicts tr").nth(1).inner_text().split() == printed[4].split()
    expect(page.locator("#provisional")).to_be_visible()
    page.get_by_role("button", name="Copy LaTeX").click()
    latex = sweeps_command("table", results / "grid", "--format=latex").stdout.strip()
    assert page.evaluate("navigator.clipboard.readText()").partition("\n")[2] == latex

    page.goto(f"{server.origin}/#sweep=grid&filter=status%3Drunning+method%3Da")
    page.locator("tbody a").click()
    expect(page.locator(".copyable").first).to_contain_text("python train.py a 1 2")
    (tmp_path / "step4").touch()
    expect(page.locator(".log")).to_contain_text('"step": 4')
    eventually(lambda: page.locator(".pictures img").evaluate("image => image.naturalWidth"))
    page.get_by_role("button", name="Cancel run").click()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Cancel run").click()
    assert launch.results.runs.status.tolist().count("running") == 2
    page.get_by_role("button", name="Cancel it").click()
    expect(page.locator(".progress .badge")).to_have_text("cancelled")
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("button", name="Cancel sweep").click()
    page.get_by_role("button", name="Cancel it").click()
    expect(page.locator(".progress .badge")).to_have_text("interrupted")
    assert launch.wait().code == 130

    server.end()
    expect(page.locator("#offline")).to_contain_text("No connection")


def test_a_search_and_what_changed_in_the_code_between_two_sweeps(visit, launch, tmp_path):
    spec = """
        stages:
          train: {command: "python train.py a {lr} 1", parse: jsonl}
        search: {space: {lr: {from: 0.01, to: 0.9}}, metric: train.loss, goal: min, trials: 4, method: random}
    """
    for name, text in (("old", TRAIN), ("new", TRAIN.replace("/ 50", "/ 25"))):
        write(tmp_path, {"train.py": text})
        runs = launch(spec, out=tmp_path / "results" / name).results.runs
    page, server = visit(tmp_path / "results", "sweep=new")
    best = eventually(lambda: traces(page, "search"))[1]["y"]
    assert best[-2] == pytest.approx(runs["train.loss"].min())
    page.get_by_role("link", name="Sweeps").click()
    for name in ("old", "new"):
        page.get_by_label(f"Pick {name}").check()
    page.get_by_role("link", name="over each other").click()
    eventually(lambda: len(traces(page, "train.loss")) == 8)
    page.goto(f"{server.origin}/#screen=run&sweep=old&sweep=new&run={runs.run_id[0]}")
    expect(page.locator("#code .added").last).to_contain_text("/ 25")


def test_users_text_stays_text_and_the_page_fits_a_phone(visit, tmp_path):
    def train(seed, **_):
        return Ended(log=[{"step": step, SCRIPT: step + seed} for step in range(3)], stderr=SCRIPT)

    write_sweep(tmp_path / "<b>", {"name": ["plain", SCRIPT], "seed": [0, 1, 2]}, train)
    page, _ = visit(tmp_path, "sweep=<b>")
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 380, "height": 3000})
    eventually(lambda: traces(page, "parallel") and traces(page, "scatter"))
    expect(page.locator(".ytitle").first).to_contain_text("train.<img src=x")
    assert not page.locator("main img, svg a").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.locator("tbody a").last.click()
    expect(page.locator(".log")).to_have_text(SCRIPT)

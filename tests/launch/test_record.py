"""What the results folder says of a launch, and what it must not say."""

import json

from support.launches import sweeps_command, write

TOKEN = "hf_0123456789abcdef"


def test_a_secret_is_in_no_file_and_a_new_one_that_is_passed_makes_nothing_stale(launch, tmp_path):
    code = "import os, sys; print(len(os.environ['HF_TOKEN']), len(os.environ['PASSED']))"
    write(tmp_path, {"work.py": code})
    spec = f"""
        grid: {{n: [1, 2]}}
        stages:
          work: {{command: "python work.py {{n}}", env: {{HF_TOKEN: {TOKEN}}}, pass_env: [PASSED], parse: '(?P<a>\\d+) (?P<b>\\d+)'}}
    """
    done = launch(spec, env={"PASSED": "passed-by-the-shell"}, report=True)
    assert (
        done.results.runs[["work.a", "work.b"]].values.tolist() == [[19, 19]] * 2
        and "pass_env" in done.output
    )
    tables = (done.results.runs, done.results.stages, done.results.manifest)
    texts = [path.read_bytes() for path in done.dir.rglob("*") if path.is_file()] + [repr(tables).encode()]
    assert not any(secret in text for text in texts for secret in (TOKEN.encode(), b"passed-by-the-shell"))
    again = launch(spec, env={"PASSED": "other"})
    assert again.code == 0 and "nothing to do" in again.output


def test_a_report_drawn_during_a_launch_is_not_the_final_one(start, tmp_path):
    running = start(
        "stages:\n  work: {command: [sh, -c, 'until [ -e go ]; do sleep 0.05; done']}\n", report=True
    )
    running.until(lambda: running.executed)
    assert sweeps_command("report", running.dir).returncode == 0
    assert "unfinished" in (running.dir / "report.html").read_text().lower()
    (tmp_path / "go").touch()
    assert running.wait().code == 0 and "unfinished" not in (running.dir / "report.html").read_text().lower()


def test_results_made_with_the_old_spelling_are_stale(launch):
    spec = "grid: {share: [0.5, 1.0]}\nstages: {work: {command: 'echo {args}'}}\n"
    done = launch(spec)
    assert "spelling" not in launch(spec).output
    lines = done.events
    for line in lines:  # as the first release wrote them
        line.get("provenance", {}).pop("spelling", None)
        line.get("values", {}).pop("spelt", None)
    (done.dir / "journal.jsonl").write_text(
        "".join(json.dumps(x, separators=(",", ":")) + "\n" for x in lines)
    )
    refused = launch(spec)
    assert refused.code == 2 and "another spelling: --share=1.0 (1 x work)" in refused.output
    assert launch(spec, "--stale", "rerun").executed == ["share=1:work"]
    assert "spelling" not in launch(spec).output


def test_undoing_an_edit_does_not_clear_a_result_that_the_edit_made(launch, tmp_path):
    code = """
        import sweeps
        def work():
            half = sweeps.current().checkpoint_dir / "half"
            if not half.exists():
                half.touch()
                raise SystemExit(1)
            return {"v": 1}
    """
    spec = 'stages:\n  work: {call: "stage:work", preload: []}\n'
    for text, arguments in ((code, ()), (code.replace(": 1", ": 2"), ("--stale", "keep"))):
        write(tmp_path, {"stage.py": text})
        done = launch(spec, *arguments)
    assert done.results.runs[["work.v", "stale"]].values.tolist() == [[2, True]]
    write(tmp_path, {"stage.py": code})
    undone = launch(spec)
    assert undone.results.runs.stale.all() and "stage.py changed between the attempts" in undone.output


def test_data_that_is_opened_for_writing_but_only_read_is_an_input(launch, tmp_path):
    write(tmp_path, {"work.py": "import sys; open(sys.argv[1], 'r+b').read()", "data.bin": "one"})
    spec = "repeats: 2\nstages: {work: {command: python work.py data.bin}}\n"
    assert "warning" not in launch(spec).output
    write(tmp_path, {"data.bin": "two"})
    assert "data.bin changed" in launch(spec).output


def test_the_time_and_the_compute_so_far_include_what_is_running_or_was_killed(start, launch, tmp_path):
    spec = "stages: {t: {command: [sh, -c, 'until [ -e go ]; do sleep 0.1; done']}}\n"
    running = start(spec)
    running.until(
        lambda: any(path.read_text().count("\n") > 2 for path in running.dir.rglob(".sweeps.pulse"))
    )
    manifest = running.results.manifest
    assert manifest["wall_seconds"] >= manifest["cpu_hours"] * 3600 >= 1.5
    running.process.kill()
    running.wait()
    (tmp_path / "go").touch()
    assert launch(spec).results.manifest["launches"][0]["wall_seconds"] >= 1.5

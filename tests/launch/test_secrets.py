"""No secret is in a results folder or on the terminal, stages still get theirs, and a guess changes nothing."""

import contextlib
import json
import os
import shutil
import time

import pyarrow.parquet as pq
import pytest

from support.launches import LOCAL, ROOT, sweeps_command, write
from sweeps.project.project_files import read_code

SECRET = "MADEUP"  # in each made-up token


def leaks(folder, *outputs):
    """Return the files, names and outputs that have a secret."""
    found = [line for output in outputs for line in output.splitlines() if SECRET in line]
    for path in folder.rglob("*"):
        text = path.read_text(errors="replace") if path.is_file() else ""
        text += repr(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else ""
        found += [str(path.relative_to(folder))] * (SECRET in path.name + text)
    return found


def printed(*arguments, **options):
    done = sweeps_command(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


WORK = """
    import json, os, sys, sweeps

    def call(hf_token, pw):
        return {"sizes": len(hf_token) + len(pw), "echo": hf_token}

    if __name__ == "__main__":
        seen = [sweeps.current().params, *(json.load(open(p)) for p in (sys.argv[1], os.environ["SWEEPS_PARAMS"]))]
        assert seen[0] == seen[1] == seen[2] and "<redacted" not in repr([seen, sys.argv, os.environ])
        print(sys.argv, seen, os.environ["DATABASE_URL"], f"key={seen[0]['hf_token']} size={len(seen[0]['hf_token'])}")
        sweeps.current().log(echo=os.environ["DB_PASSWORD"])
        json.dump({"read": 1}, open(os.environ["SWEEPS_DIR"] + "/own.json", "w"))
"""
SPEC = r"""
    params: {pw: MADEUPviaenv02, wandb_api_key: none, max_tokens: 5, eos_token: "</s>", sort_key: length}
    grid: {hf_token: [hf_MADEUP01, hf_MADEUP002]}
    derive: {url: "'https://example.invalid/?k=' + hf_token"}
    stages:
      shared: {command: "echo {hf_token}", per: [hf_token]}
      work:
        command: python work.py {stage.params_file} --api-key sk-MADEUP03 {args}
        env: {DB_PASSWORD: "{pw}", DATABASE_URL: "postgres://me:MADEUP04@db/x"}
        parse: 'key=\w+ size=(?P<size>\d+)'
      call: {call: "work:call", preload: []}
"""
SET = ("--set", "wandb_api_key=MADEUPset05")


def test_the_stages_get_the_specs_secrets_and_nobody_else_does(launch, tmp_path):
    write(tmp_path, {"work.py": WORK})
    done = launch(SPEC, *SET, report=True)
    runs = done.results.runs
    assert done.code == 0 and runs[["work.size", "call.sizes"]].values.tolist() == [[11, 25], [12, 26]]
    assert runs.hf_token.nunique() == runs.run.nunique() == 2
    assert runs[["max_tokens", "eos_token", "sort_key"]].values.tolist()[0] == [5, "</s>", "length"]
    dry = ("launch", tmp_path / "spec.yaml", "--out", done.dir, "--dry-run", *SET)
    outputs = [printed(*dry), printed(*dry, "--json"), printed("status", done.dir)]
    assert not leaks(done.dir, done.output, *outputs, printed("logs", done.dir, runs.run[0]))
    assert "nothing to do" in launch(SPEC, *SET).output
    changed = launch(SPEC.replace("MADEUP03", "MADEUP33"), *SET)
    assert changed.code == 2 and "stages.work.command changed" in changed.output
    assert not leaks(done.dir, changed.output)

    refused = sweeps_command("reproduce", done.dir, runs.run[0], env=os.environ | LOCAL)
    assert refused.returncode == 2 and "params.hf_token" in refused.stderr and "Export" in refused.stderr
    values = ("hf_MADEUP01", "MADEUPviaenv02", "sk-MADEUP03", "MADEUP04", "MADEUPset05")
    exported = {f"N{number}_SECRET": value for number, value in enumerate(values)}
    again = printed("reproduce", done.dir, runs.run[0], env=os.environ | LOCAL | exported)
    assert "differs" not in again and not leaks(tmp_path / "out-reproduced-1", again)


@pytest.mark.parametrize("on", ["local", "cluster"])
def test_an_error_that_quotes_a_passed_variable(launch, tmp_path, on):
    code = """
        import os, sweeps
        open(os.environ["SWEEPS_DIR"] + "/sent.json", "w").write("{}")
        sweeps.current().log(url=os.environ["SERVICE"])
        raise RuntimeError("401 for /v1?key=" + os.environ["HF_TOKEN"] + " at " + os.environ["WHERE"])
    """
    write(tmp_path, {"work.py": code})
    env = {"HF_TOKEN": "hf_MADEUP01", "SERVICE": "MADEUP0123456789ab", "WHERE": "imagenet-1k"}
    spec = "stages:\n  work: {command: python work.py, pass_env: [HF_TOKEN, SERVICE, WHERE]}\n"
    done = launch(spec, env=env, on=on, report=True)
    assert done.code == 1 and "at imagenet-1k" in (done.dir / "report.html").read_text()
    assert not leaks(done.dir, done.output)


def test_no_table_has_a_secret_from_a_stages_own_file(launch, tmp_path):
    code = """
        import json, os
        for name in ("own.json", "metrics.jsonl"):
            json.dump({name[:3]: os.environ["HF_TOKEN"]}, open(os.environ["SWEEPS_DIR"] + "/" + name, "w"))
    """
    write(tmp_path, {"work.py": code})
    done = launch(
        "stages:\n  work: {command: python work.py, read: own.json}\n", env={"HF_TOKEN": "hf_MADEUP01"}
    )
    assert {os.path.basename(path) for path in leaks(done.dir, done.output)} == {"own.json", "metrics.jsonl"}


def test_an_update_and_a_kill_leave_none(start, tmp_path):
    spec = """
        grid: {api_key: [MADEUP01]}
        stages:
          work: {command: [sh, -c, 'echo {api_key}; touch {api_key}; sleep 300']}
    """
    running = start(spec)
    running.until((tmp_path / "MADEUP01").exists)
    update = start(spec.replace("[MADEUP01]", "[MADEUP01, MADEUP02]"), "--update")
    while update.process.poll() is None:
        for path in running.dir.glob(".requests/*"):
            with contextlib.suppress(FileNotFoundError):
                assert SECRET not in path.read_text()
        time.sleep(0.01)
    running.until((tmp_path / "MADEUP02").exists)
    running.until(lambda: sum("REDACTED" in p.read_text() for p in running.dir.rglob("stdout.log")) == 2)
    running.end()
    assert not leaks(running.dir, running.output, update.output)


def test_a_wandb_files_variable_and_config(launch, tmp_path):
    spec = """
        program: work.py
        method: grid
        parameters: {api_key: {values: [MADEUP01]}}
        command: [python, "${program}", "${envvar:ANY}", "${args_json_file}"]
    """
    write(tmp_path, {"work.py": "import json, sys; assert len(json.load(open(sys.argv[2]))['api_key']) == 8"})
    dry = launch(spec, "--dry-run", env={"ANY": "MADEUP02"})
    done = launch(spec, env={"ANY": "MADEUP02"})
    assert "${envvar:ANY}" in dry.output and done.code == 0 and not leaks(done.dir, dry.output, done.output)


def test_a_search_over_secrets_resumes(launch):
    spec = r"""
        grid: {api_key: [MADEUP01, MADEUP02]}
        metrics: {loss: {of: work.loss, goal: min}}
        search: {space: {hf_token: [MADEUP03, MADEUP04, MADEUP05]}, metric: loss, trials: 2, searches: 1}
        stages:
          work: {command: "echo loss=1 {args}", parse: 'loss=(?P<loss>\d)'}
    """
    done = launch(spec, report=True)
    assert len(done.executed) == 4 and "nothing to do" in launch(spec).output
    assert len(launch(spec, "--set", "search.trials=3").executed) == 2 and not leaks(done.dir, done.output)


@pytest.mark.parametrize(
    "stage",
    [
        "env: {DATASET_KEY: cifar10}",
        "env: {DB_PASSWORD: cifar10}",
        "params: {p: cifar10}, env: {HF_TOKEN: '{p}'}",
    ],
)
def test_a_new_value_is_stale_whatever_its_name(launch, stage):
    spec = f"stages:\n  work: {{command: 'true', {stage}}}\n"
    done = launch(spec)
    assert ("cifar10" in json.dumps(done.events)) == ("DATASET" in stage)
    assert launch(spec.replace("cifar10", "imagenet-1k")).code == 2


def test_an_earlier_releases_folder_resumes_and_from_then_on_notices_a_new_value(launch, tmp_path):
    project = shutil.copytree(ROOT / "tests/fixtures/release1", tmp_path / "project")
    spec, out = project / "spec.yaml", project / "interrupted"
    spec.write_text(spec.read_text().replace("not-a-real-token", "MADEUP01"))
    assert len(launch(spec, out=out).executed) == 4
    spec.write_text(spec.read_text().replace("MADEUP01", "MADEUP02"))
    refused = launch(spec, out=out)
    assert refused.code == 2 and "stages.train.env changed" in refused.output


def test_a_record_that_left_out_secrets_resumes(launch):
    spec = """
        params: {n: dogs}
        derive: {dataset: "'imagenet-with-' + n"}
        stages:
          work: {command: 'true', env: {DATASET_KEY: "{dataset}", HF_TOKEN: hf_MADEUP01}}
    """
    done = launch(spec)
    lines = done.events
    for line in lines:  # as the last release wrote them
        line.get("provenance", {}).pop("records_secrets", None)
        line.get("spec", {"stages": {"work": {"env": {}}}})["stages"]["work"]["env"]["HF_TOKEN"] = (
            "<redacted>"
        )
        line |= {"definitions": {"old": {"command": ["true"]}}} if "definitions" in line else {}
        line |= {"definition": "old", "values": {"derived": {}}} if "definition" in line else {}
    (done.dir / "journal.jsonl").write_text(
        "".join(json.dumps(x, separators=(",", ":")) + "\n" for x in lines)
    )
    assert "nothing to do" in launch(spec).output
    assert launch(spec.replace("MADEUP01", "MADEUP02")).code == 2


def test_private_files_are_left_out_and_named(tmp_path):
    project = tmp_path / "project"
    secret = {
        "kaggle.json": "{}",
        "secrets/wandb.yaml": "a: 1",
        "account.json": '{"private_key": "-----BEGIN PRIVATE KEY-----\\nMADEUP01"}',
        "setup.sh": "export HF_TOKEN=hf_MADEUP02",
        "keys.py": 'OPENAI_API_KEY = "sk-MADEUP03"',
        "a.py": "wandb.login(key='0123456789abcdef0123456789abcdef01234567')",
        "b.py": "os.environ.setdefault('WANDB_API_KEY', '0123456789abcdef0123456789abcdef01234567')",
        "c.py": "p.add_argument('--api-key', type=str, default='MADEUP0123456789abc')",
        "d.py": "URL = 'https://hooks.slack.com/services/T01/B01/MADEUP0123456789abc'",
        "requirements.txt": "--extra-index-url https://me:MADEUP04@example.invalid/simple",
        "other.yaml": 'params: {pw: MADEUP05}\nstages: {a: {env: {DB_PASSWORD: "{pw}"}}}',
    }
    ordinary = {
        "tokenizer.py": 'token = next(tokens)\napi_key = os.environ["API_KEY"]\neos_token = "<|im_end|>"',
        "secrets.py": 'f(password=password2, api_key=args.key1)\nTOKEN_VARIABLE = "HF_TOKEN"',
        "conf.yaml": "api_key: ${oc.env:KEY}\npassword: null\nsort_key: length\nDATASET_KEY: cifar10",
        "job.sh": 'export HF_TOKEN=$(cat ~/.token) API_KEY="$KEY"',
    }
    write(project, secret | ordinary | {"mine.yaml": "a: 1", "closed/a.py": "", "../outside.json": "{}"})
    (project / "key.json").symlink_to("../outside.json")
    (project / "same.yaml").symlink_to("conf.yaml")
    (project / "mine.yaml").chmod(0o600)
    (project / "closed").chmod(0o700)
    code = read_code(project)
    assert set(code.files) == {*ordinary, "same.yaml"}
    assert code.left_out == dict.fromkeys(secret, "holds a credential") | {
        "key.json": "links out of the project",
        **dict.fromkeys(("mine.yaml", "closed/a.py"), "private by its mode"),
    }


@pytest.mark.parametrize("umask", ["077", "022"])
def test_code_that_is_all_private_is_kept_as_private(launch, tmp_path, umask):
    write(tmp_path, {"work.py": "", "spec.yaml": "stages: {a: {command: python work.py}}"})
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    done = launch(tmp_path / "spec.yaml", "--freeze", wrapper=("sh", "-c", f'umask {umask}; exec "$@"', "-"))
    assert [path.stat().st_mode & 0o777 for path in done.dir.glob("code/files/*")] == [0o600] * 2


def test_a_frozen_stage_reads_a_file_that_is_left_out_and_an_edit_is_noticed(launch, tmp_path):
    write(tmp_path, {"work.py": "import keys", "keys.py": 'API_KEY = "MADEUP01"'})
    spec = "freeze: true\nstages: {a: {command: python work.py}}\n"
    done = launch(spec)
    assert done.code == 0 and "not kept with the code (holds a credential): keys.py" in done.output
    write(tmp_path, {"keys.py": 'API_KEY = "MADEUP002"'})
    again = launch(spec)
    assert again.code == 2 and "keys.py changed" in again.output and not leaks(again.dir, again.output)


def test_a_secret_from_a_file_is_in_no_log_and_no_diff(launch, tmp_path):
    code = "open('conf.yaml'); print(open('.env').read(), open('kaggle.json').read())"
    files = {".env": "SERVICE_API_KEY=MADEUP01\n", "kaggle.json": '{"key": "MADEUP0123456789ab"}'}
    write(tmp_path, files | {"work.py": code, "conf.yaml": "api_key: null"})
    spec = "grid: {secret: [gaussian]}\nstages: {a: {command: 'python work.py {secret}'}}\n"
    assert launch(spec).executed == ["secret=gaussian:a"]
    write(tmp_path, {"conf.yaml": "api_key: MADEUP02"})
    refused = launch(spec)
    assert "conf.yaml changed" in refused.output and not leaks(refused.dir, refused.output)

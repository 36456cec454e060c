"""The stage keys `python`, `pass_env` and `env`."""

import sys

import pytest

from support.launches import write
from sweeps.spec.load import load_plan
from sweeps.spec.stages.resolve import setup_of
from sweeps.values import is_secret


def test_python_takes_parameters_and_its_modules_need_not_be_ours(plan, tmp_path):
    for name in "ab":
        (tmp_path / name / "bin").mkdir(parents=True)
        (tmp_path / name / "bin/python").symlink_to(sys.executable)
    loaded = plan("grid: {v: [a, b/bin/python]}\nstages: {t: {call: 'only_there:run', python: '{v}'}}")
    assert [setup_of(loaded.stages[0], run.params).python for run in loaded.runs] == ["a", "b/bin/python"]
    assert loaded.warnings == []


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("python: nowhere", "nowhere does not exist"),
        ("python: .", "has no bin/python"),
        ("python: notes.txt", "is not executable"),
        ("python: '{stage.dir}'", "use parameters here"),
        ("pass_env: [A=hunter2]", "by its name alone"),
        ("pass_env: $A", "by its name alone"),
        ("pass_env: {A: hunter2}", "a list of variables' names"),
        ("pass_env: A, env: {A: hunter2}", "`env` sets A too"),
        ("pass_env: CUDA_VISIBLE_DEVICES", "Ask for devices with `gpus`"),
    ],
)
def test_errors(error, tmp_path, keys, expected):
    write(tmp_path, {"notes.txt": ""})
    message = error(f"stages: {{t: {{command: echo, {keys}}}}}")
    assert expected in message and "hunter2" not in message


def test_on_a_cluster_the_interpreter_may_be_elsewhere(tmp_path):
    write(tmp_path, {"s.yaml": "stages: {t: {command: echo, python: /no/such/env}}"})
    (warning,) = load_plan(tmp_path / "s.yaml", on_cluster=True).warnings
    assert "/no/such/env does not exist" in warning


def test_a_variable_that_cannot_be_passed(plan, monkeypatch):
    monkeypatch.setenv("IS_SET", "1")
    loaded = plan("stages: {t: {command: echo, pass_env: [IS_SET, IS_NOT_SET]}}")
    assert setup_of(loaded.stages[0], {}).pass_env == ("IS_SET", "IS_NOT_SET")
    (warning,) = loaded.warnings
    assert "IS_NOT_SET is not set" in warning


def test_a_secret_in_env(plan):
    (warning,) = plan("stages: {t: {command: echo, env: {HF_TOKEN: hunter2, MAX_TOKENS: 5}}}").warnings
    assert "pass_env: [HF_TOKEN]" in warning and "hunter2" not in warning


def test_names_of_secrets():
    secrets = """HF_TOKEN WANDB_API_KEY AWS_SECRET_ACCESS_KEY DB_PASSWORD PGPASSWORD MYSQL_PWD KAGGLE_KEY token
        AWS_SESSION_TOKEN CLIENT_SECRET GITHUB_PAT OPENAI_API_KEY_2 SLACK_WEBHOOK_URL SECRET_KEY_BASE"""
    others = """TOKENIZERS_PARALLELISM MAX_TOKENS PWD PATH HF_TOKEN_PATH PAD_TOKEN SORT_KEY MONKEY BYPASS KEYS
        HF_HUB_DISABLE_IMPLICIT_TOKEN BYTES_PER_TOKEN DB_PASSWORD_FILE GOOGLE_APPLICATION_CREDENTIALS"""
    assert [name for name in (secrets + " " + others).split() if is_secret(name)] == secrets.split()

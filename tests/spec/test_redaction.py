"""What is taken for a secret, and what stands in its place."""

import pytest

from sweeps.credentials import is_credential
from sweeps.errors import SweepError
from sweeps.node.process.scrubbing import Scrubber
from sweeps.redaction import redacted_spec, revealed, secrets_of
from sweeps.store import handover


def test_settings_are_no_secrets():
    settings = {
        "max_tokens": "1024k",
        "pad_token": "[PAD]",
        "eos_token": "</s>",
        "placeholder_token": "<cat-toy>",
        "instance_token": "sks",
        "sort_key": "length",
        "DATASET_KEY": "imagenet-1k",
        "tokenizer": "meta-llama/Llama-3.1-8B",
        "api_key": "none",
        "api_key_env": "MINE",
        "hf_token": "HF_TOKEN",
        "private_key": "~/.ssh/id_rsa",
    }
    assert [name for name, value in settings.items() if is_credential(name, value)] == []


@pytest.mark.parametrize(
    "keys",
    [
        {"command": "run --password 'MADEUP word' --lr 1"},
        {"command": ["run", "--api-key", "MADEUP"]},
        {"command": "run db.password=MADEUP"},
        {"command": "curl -H 'Authorization: Bearer MADEUP01' https://example.invalid/?apiKey=MADEUP02&a=1"},
        {"command": "run hf_" + "MADEUP" * 6},
        {"call": "a:b", "params": {"db": {"password": "MADEUP"}}},
        {"call": "a:b", "env": {"URL": "redis://:MADEUP@db"}},
    ],
)
def test_hiding_can_be_repeated_and_undone(keys):
    spec = {"stages": {"a": keys}}
    secrets, hidden = secrets_of(spec), redacted_spec(spec)
    assert "MADEUP" not in repr(hidden) and not secrets_of(hidden) and secrets.hide(hidden) == hidden
    assert revealed(hidden, {mark: text for text, mark in secrets.marks.items()}) == spec


def test_a_password_that_is_a_word_hides_no_other_value():
    spec = {
        "params": {"password": "test", "split": "test"},
        "stages": {"a": {"env": {"DB_PASSWORD": 123456}}},
    }
    hidden = redacted_spec(spec)
    assert hidden["params"]["split"] == "test" != hidden["params"]["password"] and "123456" not in repr(
        hidden
    )


def test_a_secret_that_is_printed_in_two_parts(tmp_path):
    log, scrubber = tmp_path / "stdout.log", Scrubber(str(tmp_path), ["MADEUP/0001", "12345678"])
    for part in ("a MADE", "UP/0001 MADEUP%2F0001 12345678"):
        with log.open("a") as file:
            file.write(part)
        scrubber.scrub()
    assert log.read_text() == "a REDACTEDxxx REDACTEDxxxxx 12345678"


def test_a_new_secret_from_another_machine_is_refused():
    body = {"do": "cancel", "only": [["api_key", "MADEUP-unheard-of-1"]]}
    with handover.sealed(body) as sent:
        assert "MADEUP" not in repr(sent) and handover.opened(sent)["only"] == body["only"]
    with pytest.raises(SweepError, match="on the machine that the launch runs on"):
        handover.opened(sent)

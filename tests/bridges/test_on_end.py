"""`--on-end`, and the manual's recipes for it."""

import json
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support.launches import write

TELL = ("--on-end", "cat >> told # s3cret-hook")


def told(tmp_path):
    return [json.loads(line) for line in (tmp_path / "told").read_text().splitlines()]


@pytest.mark.parametrize(
    ("stage", "status", "outcome", "counts"),
    [
        ("command: 'true'", 0, "finished", {"ok": 1}),
        ("command: 'false'", 1, "failed", {"failed": 1}),
        ("comand: x", 2, "refused", {}),
    ],
)
def test_it_is_told_once_how_the_launch_ended(launch, tmp_path, stage, status, outcome, counts):
    done = launch(f"stages:\n  a: {{{stage}}}", *TELL)
    (summary,) = told(tmp_path)
    assert (done.code, summary["exit_status"], summary["outcome"], summary["counts"]) == (
        status,
        status,
        outcome,
        counts,
    )
    assert not [path for path in done.dir.rglob("*.json*") if "s3cret" in path.read_text()]


def test_it_is_told_of_an_interruption_and_cannot_change_the_status(start, tmp_path):
    done = start("stages:\n  a: {command: sleep 100}", "--on-end", "cat >> told; exit 7")
    done.until(lambda: done.executed)
    done.process.send_signal(signal.SIGTERM)
    assert done.wait().code == 143 and "status 7" in done.output
    assert [summary["outcome"] for summary in told(tmp_path)] == ["interrupted"]


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("jq") and shutil.which("curl")), reason="needs jq and curl")
def test_the_recipes_for_mail_and_a_webhook(shell, blocks, tmp_path):
    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    posted, (mail, chat) = [], blocks("copies.md", "sh")[2:]
    write(tmp_path, {"grid.yaml": "stages: {a: {command: 'true'}}", "bin/mail": "#!/bin/sh\ncat > mailed"})
    (tmp_path / "bin/mail").chmod(0o755)
    shell(mail)
    assert (tmp_path / "mailed").read_text().startswith("grid finished.\n1 run: 1 ok")
    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        shell(chat, WEBHOOK=f"http://127.0.0.1:{server.server_port}/", no_proxy="127.0.0.1")
    assert [message["text"].splitlines()[0] for message in posted] == ["grid finished."]

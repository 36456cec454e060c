"""What the server refuses."""

import json
import os

import psutil
from report.folders import failed, write_sweep

from support.launches import sweeps_command

TOKEN = "hf_" + "aB3dE6gH9" * 4


def test_it_answers_only_with_its_token_and_only_from_runs(serve, tmp_path):
    folder = write_sweep(
        tmp_path / "grid", {"n": [1]}, lambda **_: failed(f"bad {TOKEN}", stderr=f"using {TOKEN}\n")
    )
    [attempt] = folder.glob("runs/*/train.1")
    (tmp_path / "outside.txt").write_text("private")
    (attempt / "link.txt").symlink_to(tmp_path / "outside.txt")
    (attempt / "up").symlink_to(tmp_path)
    (attempt / "stdout.log").symlink_to(tmp_path / "outside.txt")
    (attempt / "page.html").write_text("<script>1</script>")
    (attempt / "plot.svg").write_text("<svg><script>1</script></svg>")
    (attempt / ".env").write_text("A=private")
    os.mkfifo(attempt / "pipe")
    before = {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}
    server, inside = serve(tmp_path), attempt.relative_to(folder)
    assert [c.laddr.ip for c in psutil.Process(server.process.pid).net_connections()] == ["127.0.0.1"]

    cookie = {"Cookie": server.get("/")[1]["Set-Cookie"].partition(";")[0]}
    assert server.token not in cookie["Cookie"] and server.get("/static/main.js", cookie, token="")[0] == 200
    for route in ("/", "/static/main.js", "/api/panel/sweeps", "/api/file"):
        assert server.get(route, token="wrong")[0] == 403
    assert server.get("/api/panel/sweeps", cookie, token="")[0] == 403
    assert server.get("/api/panel/sweeps", {"Host": "rebound.example"})[0] == 403
    assert server.get("/api/cancel", {"Origin": "http://127.0.0.1:9"}, "POST", sweep="grid")[0] == 403
    assert server.get("/api/panel/sweeps", {"Host": "localhost:9999"})[0] == 200  # through a tunnel
    assert server.get("/static/..%2Fserver.py")[0] == 404

    names = (
        "link.txt",
        "up/outside.txt",
        "../../../../outside.txt",
        "../../../journal.jsonl",
        ".env",
        "pipe",
        "\0",
    )
    for path in (*(f"{inside}/{name}" for name in names), tmp_path / "outside.txt"):
        assert server.get("/api/file", sweep="grid", path=path)[0] == 404
    assert server.get("/api/file", sweep="..", path="outside.txt")[0] == 404
    assert server.get("/api/file", sweep="grid", path=f"{inside}/stderr.log")[2] == b"using <redacted>\n"
    for name, kind in (("page.html", "text/plain"), ("plot.svg", "image/svg+xml")):
        headers = server.get("/api/file", sweep="grid", path=f"{inside}/{name}")[1]
        assert headers.get_content_type() == kind and headers["Content-Security-Policy"].startswith(
            "sandbox;"
        )

    view = f"screen=run&sweep=grid&run={attempt.parent.name[-16:]}"
    panels = ("run", "log", "files", "failures", "runs")
    said = "".join(json.loads(server.get(f"/api/panel/{name}", view=view)[2])["html"] for name in panels)
    assert "page.html" in said and "redacted" in said
    assert not [word for word in (TOKEN, "private", "link.txt", "could not be made") if word in said]
    assert before == {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}

    taken = sweeps_command("ui", tmp_path, "--port", server.origin.rpartition(":")[2])
    assert taken.returncode == 2 and "in use" in taken.stderr

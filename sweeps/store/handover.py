"""Gets a request's secrets to a running launch, without putting them into the results folder."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweeps.errors import SweepError
from sweeps.redaction import known, redacted_spec, revealed, secrets_of


@contextlib.contextmanager
def sealed(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Give the request with marks for its secrets. They are in a private temporary file while the context lasts."""
    only = [{key: value} for key, value in body.get("only") or body.get("options", {}).get("only") or ()]
    secrets = secrets_of(body.get("spec", {})) | secrets_of({"only": only})
    if not secrets:
        yield body
        return
    hidden = [[key, secrets.hide(value, key)] for pair in only for key, value in pair.items()]
    if "spec" in body:
        body = body | {
            "spec": redacted_spec(body["spec"], secrets),
            "options": body["options"] | {"only": hidden},
        }
    else:
        body = body | {"only": hidden}
    with tempfile.NamedTemporaryFile("w", prefix="sweeps-request-") as file:
        json.dump({mark: text for text, mark in secrets.marks.items()}, file)
        file.flush()
        yield body | {"secrets": {"file": file.name, "marks": list(secrets.marks.values())}}


def opened(body: dict[str, Any]) -> dict[str, Any]:
    """Return the request with its secrets. From another machine, they must be those that the launch knows."""
    if "secrets" not in body:
        return body
    by_mark = {mark: text for text, mark in known().marks.items()}
    with contextlib.suppress(OSError, ValueError):
        by_mark |= json.loads(Path(body["secrets"]["file"]).read_bytes())
    if not by_mark.keys() >= set(body["secrets"]["marks"]):
        raise SweepError(
            "this has a secret that the launch does not know, and secrets do not go through the results folder. "
            "Give the command on the machine that the launch runs on."
        )
    return dict(revealed(body, {mark: by_mark[mark] for mark in body["secrets"]["marks"]}))

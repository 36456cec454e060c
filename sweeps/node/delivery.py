"""How a running stage asks the launcher for an earlier stage's checkpoint folder that its node lacks.

The stage makes an empty file, under the name that its context gives, in a mailbox beside its own folder. The launcher
copies the checkpoint, writes what went wrong (if anything) to `<name>.error`, and then makes `<name>.done`.
"""

from __future__ import annotations

import os
import time

MAILBOX = ".mailbox"  # follows the path of an attempt's folder
ERROR, DONE = ".error", ".done"


def ask(mailbox: str, name: str) -> str:
    """Wait until the launcher has dealt with this request. Returns why it failed, or an empty text."""
    os.makedirs(mailbox, exist_ok=True)
    path = os.path.join(mailbox, name)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
    while name + DONE not in os.listdir(mailbox):  # NFS remembers for long that a name was missing
        time.sleep(0.1)
    with open(path + ERROR, encoding="utf-8") as file:
        return file.read()

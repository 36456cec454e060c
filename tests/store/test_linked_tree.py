"""The tree that a killed frozen launch of an earlier release left is cleared away, and no output with it."""

import hashlib
import json

from support.launches import write
from sweeps.store.linked_tree import take_down


def test_outputs_reach_the_project_or_are_set_aside_and_links_are_not_followed(tmp_path):
    project, tree = tmp_path / "project", tmp_path / "out/code/.frozen"
    write(project, {"a.py": "edited", "data/x": "data", "taken": "mine"})
    write(tree / "project", {"a.py": "kept", "models/new": "model", "taken": "theirs"})
    (tree / "project/data").symlink_to(project / "data")
    about = {"project": "project", "copy": "project", "top": str(tmp_path), "inode": tree.stat().st_ino}
    write(
        tree, {".frozen.json": json.dumps(about | {"hashes": {"a.py": hashlib.sha256(b"kept").hexdigest()}})}
    )
    assert take_down(tree, tmp_path / "aside") == ["taken"] and not tree.exists()
    files = {
        str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*") if path.is_file()
    }
    assert files == {
        "project/a.py": "edited",
        "project/data/x": "data",
        "project/taken": "mine",
        "project/models/new": "model",
        "aside/taken": "theirs",
    }

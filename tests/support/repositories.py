"""Projects as people keep them: in git, and installed into an environment of their own."""

import subprocess
import sys

from support.launches import write

GIT = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]


def git(folder, *arguments):
    return subprocess.run(
        [*GIT, *arguments], cwd=folder, check=True, capture_output=True, text=True
    ).stdout.strip()


def commit_all(folder):
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "all"]):
        git(folder, *command)
    return git(folder, "rev-parse", "HEAD")


def make_environment(folder):
    """Make a virtual environment that also sees the packages of the tests. Returns its site-packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text("\n".join(p for p in sys.path if p.endswith("site-packages")))
    return packages


def install_editable(environment, folder, arguments):
    """Install `folder` by pip, with a setup.py that has these `arguments`."""
    write(folder, {"setup.py": f"import setuptools; setuptools.setup({arguments})"})
    pip = [environment / "bin/python", "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "-e", folder], check=True)

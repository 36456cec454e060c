"""The `sweeps` command."""

import os
import sys


def main(*first_arguments: str) -> None:
    if sys.platform == "win32":
        sys.exit("ray-sweeps needs POSIX processes and signals. On Windows, run it under WSL 2.")
    # `python -m` puts the current folder first on the path, where a `random.py` would hide the real one.
    if sys.path[0] == os.getcwd():
        del sys.path[0]
    sys.argv[1:1] = first_arguments
    from sweeps.cli.app import run_app

    run_app()


if __name__ == "__main__":
    main()

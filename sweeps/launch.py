"""`python -m sweeps.launch SPEC` is `sweeps launch SPEC`. The work begins in `sweeps.engine.launch`."""

from sweeps.__main__ import main

if __name__ == "__main__":
    main("launch")

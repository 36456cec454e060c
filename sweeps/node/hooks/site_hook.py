"""Runs as `sitecustomize` in each Python interpreter that a stage starts, to trace it."""

import os
import sys


def install_hooks():  # type: () -> None
    from sweeps.node.tracing import trace

    trace.install()
    if "SWEEPS_ARGS" in os.environ:
        from sweeps.node.hooks import argcheck

        argcheck.install()
    if "SWEEPS_WANDB" in os.environ:
        from sweeps.node.hooks import wandb_hook

        wandb_hook.install()


def _run_hidden_hook():  # type: () -> None
    """Run the interpreter's own `sitecustomize`, if it has one, which this file hides."""
    import importlib.machinery
    import importlib.util

    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader and os.path.realpath(spec.origin or "") != os.path.realpath(__file__):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize" and sys.version_info >= (3, 8) and "SWEEPS_TRACE" in os.environ:
    install_hooks()
    _run_hidden_hook()

"""Every path inside a results folder. Those that the journal holds are relative, so the folder can move."""

import re

JOURNAL = "journal.jsonl"
LOCK = ".lock"
MANIFEST = "manifest.json"
RUNS = "runs.parquet"
STAGES = "stages.parquet"
METRICS = "metrics.parquet"
SUMMARY = "summary.json"
REPORT = "report.html"
DIAGNOSTICS = "diagnostics.log"
OUTPUT = "launch.log"  # what a detached or submitted launch prints
CODE = "code"
LINKED_TREE = f"{CODE}/.frozen"  # of earlier releases
REQUESTS = ".requests"
SLURM = ".slurm"  # the record, scripts and workers' output of a submitted sweep
CLEANED = "cleaned.json"
DERIVED = (MANIFEST, RUNS, STAGES, METRICS)

_UNSAFE = re.compile(r"[^A-Za-z0-9_.+-]+")


def run_folder(name: str, run_id: str, *, shared: bool = False) -> str:
    """Return a run's folder, which is short and harmless whatever the name holds; the id makes it unique."""
    slug = _UNSAFE.sub("_", name)[:60].strip("._-") or "run"
    return f"{'shared' if shared else 'runs'}/{slug}-{run_id}"


def attempt_folder(run_folder: str, stage: str, attempt: int, rank: int = 0) -> str:
    return f"{run_folder}/{stage}.{attempt}" + (f".rank{rank}" if rank else "")


def checkpoint_folder(run_folder: str, stage: str, first_attempt: int) -> str:
    return f"{run_folder}/{stage}.{first_attempt}.checkpoint"


def damaged_journal(number: int) -> str:
    return f"journal.damaged.{number}.jsonl"

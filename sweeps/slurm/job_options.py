"""Reads what we must know from a user's options for `sbatch`. They are passed on as the words that they are."""

import argparse
import itertools
import math
import os
import re
import shlex
from typing import NamedTuple, NoReturn

from sweeps.errors import SweepError

_READ = (
    ("--time", "-t"),
    ("--time-min",),
    ("--cpus-per-task", "-c"),
    ("--ntasks", "-n", "--ntasks-per-node"),
    ("--nodes", "-N"),
    ("--gpus", "-G", "--gpus-per-node"),
    ("--gpus-per-task",),
    ("--gres",),
    ("--mem",),
    ("--mem-per-cpu",),
    ("--mem-per-gpu",),
    ("--account", "-A"),
    ("--partition", "-p"),
    ("--qos", "-q"),
    ("--reservation",),
    ("--clusters", "-M"),
)
_REFUSED = {
    ("--array", "-a"): "--max-jobs sets the number of jobs",
    ("--wrap",): "the spec says what runs",
    ("--wait", "-W"): "`sweeps status DIR --watch` waits for the sweep",
    ("--test-only",): "--dry-run checks the options, and submits nothing",
    ("--help", "-h", "--usage", "--version", "-V"): "it submits no job",
}
# Variables that `sbatch` takes for options, by the name under which `parsed` has them.
_VARIABLES = {
    "SBATCH_GPUS": "gpus",
    "SBATCH_GPUS_PER_NODE": "gpus",
    "SBATCH_GRES": "gres",
    "SBATCH_CLUSTERS": "clusters",
}
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_EXAMPLE = '"--partition=gpu --time=24:00:00 --gpus=1 --cpus-per-task=8"'


class JobSize(NamedTuple):
    """What one job gets."""

    seconds: float
    cpus: int  # 0 where the options leave it to the site
    gpus: int
    memory: int  # in bytes; likewise


class _OptionParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SweepError(f"{self.prog}: {message}.")


def words_of(option: str, text: str) -> list[str]:
    """Split the value of `--slurm` or `--slurm-head` as a shell would, expanding nothing. Raises SweepError."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise SweepError(f"{option}: {str(error).lower()}. Write it as in {_EXAMPLE}.") from None
    for before, word in itertools.pairwise(["", *words]):
        takes_value = re.fullmatch(r"-\w|--[\w-]+", before)
        if word in (":", "--") or not (word.startswith("-") or takes_value):
            raise SweepError(f"{option}: '{word}' is no option of sbatch. Write them as in {_EXAMPLE}.")
    given = parsed(words, option)
    for (name, *_), instead in _REFUSED.items():
        if getattr(given, name[2:].replace("-", "_")) is not None:
            raise SweepError(f"{option}: leave out {name}, since {instead}.")
    if given.nodes not in (None, "1", "1-1"):
        raise SweepError(
            f"{option}: leave out --nodes={given.nodes}, since each job has one node. --max-jobs sets the number of "
            "jobs, and a stage's replicas may span them."
        )
    if "," in (given.clusters or "") or given.clusters == "all":
        raise SweepError(f"{option}: name one cluster, as a sweep's jobs must reach each other.")
    return words


def parsed(words: list[str], option: str = "--slurm") -> argparse.Namespace:
    """Return the options that we read, by their long names. As in `sbatch`, the last counts, and a prefix will do."""
    parser = _OptionParser(prog=option, add_help=False)
    for names in _READ:
        parser.add_argument(*names)
    for refused in _REFUSED:
        parser.add_argument(*refused, nargs="?", const="")
    parser.set_defaults(**{key: os.environ[name] for name, key in _VARIABLES.items() if name in os.environ})
    return parser.parse_known_args(words)[0]


def seconds_in(time: str) -> float | None:
    """Return the seconds of a time as Slurm writes it, infinity for no limit, and None for anything else."""
    if time.lower() in ("unlimited", "infinite"):
        return math.inf
    if not (match := _TIME.fullmatch(time)):
        return None
    days, *parts = match.groups()
    numbers = [int(part) for part in parts if part]
    units = (3600, 60, 1) if days or len(numbers) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(n * unit for n, unit in zip(numbers, units, strict=False))


def size_of(words: list[str], option: str = "--slurm") -> JobSize:
    """Return what the options ask for. Raises SweepError without a `--time` that can be read."""
    given = parsed(words, option)
    if given.time is None:
        raise SweepError(
            f"{option} needs a --time, such as --time=24:00:00, so that stages can save before their job ends."
        )
    if (seconds := seconds_in(given.time)) is None:
        raise SweepError(
            f"{option}: --time={given.time} is no time of Slurm's. Write 90, 1:30:00 or 2-00:00:00."
        )
    tasks = _count(given.ntasks) or 1
    of_gres = (each for each in (given.gres or "").split(",") if re.match(r"(gres[:/])?gpu(:|$)", each))
    gpus = _count(given.gpus) or tasks * _count(given.gpus_per_task) or sum(_count(e) or 1 for e in of_gres)
    cpus = tasks * _count(given.cpus_per_task)
    memory = _bytes(given.mem) or cpus * _bytes(given.mem_per_cpu) or gpus * _bytes(given.mem_per_gpu)
    # Slurm counts in whole minutes, and takes 0 for no limit.
    return JobSize(seconds + -seconds % 60 if 0 < seconds < math.inf else math.inf, cpus, gpus, memory)


def _count(text: str | None) -> int:
    """Return the number in `2` or `a100:2`, and their sum in a list of those."""
    ends = (part.rpartition(":")[2] for part in (text or "").split(","))
    return sum(int(end) for end in ends if end.isdecimal())


def _bytes(text: str | None) -> int:
    match = re.fullmatch(r"(\d+)([KMGT]?)B?", (text or "").upper())
    return int(match[1]) << 10 * " KMGT".index(match[2] or "M") if match else 0


def for_head(worker: list[str], own: list[str]) -> list[str]:
    """Return the head's options: the workers' account and partition, two cores, and after those its `own`."""
    theirs, given = vars(parsed(worker)), vars(parsed(own, "--slurm-head"))
    shared = ["clusters", "account", *(() if given["partition"] else ("partition", "qos", "reservation"))]
    taken = [f"--{name}={theirs[name]}" for name in shared if theirs[name] and not given[name]]
    return [*taken, *["--cpus-per-task=2"] * (not given["cpus_per_task"]), *own]

"""The kinds of line that a journal has. `State.apply` gives each its meaning.

A job is named by its key, `<unit id>/<stage>`. Times are seconds since the epoch, and folders are relative.
"""

from typing import Any, Literal, TypedDict


class Format(TypedDict):
    """The first line."""

    event: Literal["format"]
    format: int
    sweep_id: str


class Launch(TypedDict):
    event: Literal["launch"]
    time: float
    holder: dict[str, Any]  # the launcher's process
    name: str
    spec: dict[str, Any]
    provenance: dict[str, Any]
    definitions: dict[str, dict[str, Any]]  # each stage's keys, by their digest
    grid: dict[str, Any]


class Runs(TypedDict):
    """The grid from here on. A row has the fields of `RunRow`, but for `stages`."""

    event: Literal["runs"]
    digest: str
    stages: list[str]
    rows: list[list[Any]]


class Node(TypedDict):
    event: Literal["node"]
    name: str
    hardware: dict[str, Any]


class Code(TypedDict):
    """A set of files with their fingerprints, which `End` lines refer to by its digest."""

    event: Literal["code"]
    digest: str
    files: dict[str, str]


class Start(TypedDict):
    event: Literal["start"]
    job: str
    attempt: int
    time: float
    run: str
    replicas: list[list[str]]  # each one's folder and node
    checkpoint: str
    resumed: bool
    definition: str
    values: dict[str, Any]
    consumed: dict[str, int]  # the attempt of each earlier job that it reads


class _MayHaveWritten(TypedDict, total=False):
    wrote: dict[str, str | None]


class End(_MayHaveWritten):
    event: Literal["end"]
    job: str
    attempt: int
    time: float | None  # None if a later launch found it abandoned
    cause: int
    replicas: list[dict[str, Any]]  # fields of `Replica`
    metrics: dict[str, Any] | None
    code: str | None


class Withdraw(TypedDict):
    """The attempt never got to run, so it leaves no row."""

    event: Literal["withdraw"]
    job: str
    attempt: int


class Skip(TypedDict):
    """These jobs cannot run, because that attempt of the job `cause` is not ok."""

    event: Literal["skip"]
    jobs: list[str]
    cause: str
    attempt: int


class Reset(TypedDict):
    """These jobs' attempts so far no longer count."""

    event: Literal["reset"]
    jobs: list[str]


class Accept(TypedDict):
    """For each job, a digest of the changes that `--stale keep` agreed to."""

    event: Literal["accept"]
    jobs: dict[str, str]


class Stale(TypedDict):
    """All the jobs whose results stay, though stale."""

    event: Literal["stale"]
    jobs: list[str]


class Finish(TypedDict):
    event: Literal["finish"]
    time: float


Event = Format | Launch | Runs | Node | Code | Start | End | Withdraw | Skip | Reset | Accept | Stale | Finish

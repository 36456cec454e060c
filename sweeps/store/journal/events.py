"""The kinds of line that a journal has. `State.apply` gives each its meaning.

A job is named by its key, `<unit id>/<stage>`. Times are seconds since the epoch, and folders are relative.

A journal can grow. Readers pass over keys that they do not know and, from format 2, over kinds of line that they
do not know. A line that would be misread without something has `needs`, a list of names such as `stop` for a kind or
`end.paused` for a key, and a reader that lacks one refuses the folder.
"""

from typing import Any, Literal, TypedDict, get_args

from sweeps.study import LaunchLine

FORMAT = 2  # which this release writes, and the newest that it reads


class Format(TypedDict):
    """The first line."""

    event: Literal["format"]
    format: int
    sweep_id: str


class _RunsOptions(TypedDict, total=False):
    trials: list[list[Any]]  # in a search: each row's trial and phase
    searches: list[int]  # and which search it is in, unless all are in the first. The line `needs` this key
    needs: list[str]


class Runs(_RunsOptions):
    """The grid from here on. A row has the fields of `RunRow` that come before `stages`."""

    event: Literal["runs"]
    digest: str
    stages: list[str]
    rows: list[list[Any]]


class Draw(_RunsOptions):
    """A search, or `until_clear`, adds these rows to the grid, and takes the runs with those ids out of it."""

    event: Literal["draw"]
    stages: list[str]
    rows: list[list[Any]]
    dropped: list[str]


class NodeHardware(TypedDict):
    event: Literal["node"]
    name: str
    hardware: dict[str, Any]


class Code(TypedDict):
    """A set of files with their fingerprints, which `End` lines refer to by its digest."""

    event: Literal["code"]
    digest: str
    files: dict[str, str]


class _StartOptions(TypedDict, total=False):
    held: list[list[float]]  # each replica's CPUs and GPUs, unless it is one with one CPU


class Start(_StartOptions):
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


class _EndOptions(TypedDict, total=False):
    wrote: dict[str, str | None]
    more: list[dict[str, Any]]  # in folders of earlier releases: further fields of each replica


class End(_EndOptions):
    event: Literal["end"]
    job: str
    attempt: int
    time: float | None  # None if a later launch found it abandoned
    cause: int
    replicas: list[dict[str, Any]]  # fields of `Replica`
    metrics: dict[str, Any] | None
    code: str | None


class Reread(TypedDict):
    """The attempt's kept output was read anew, after a change to `parse`, `read` or `metrics`."""

    event: Literal["reread"]
    needs: list[str]
    job: str
    attempt: int
    replicas: list[dict[str, Any]]  # the fields of `Replica` that change
    metrics: dict[str, Any] | None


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


class Cancel(TypedDict):
    """The user took these jobs out of the queue. That holds until they start, or are reset."""

    event: Literal["cancel"]
    jobs: list[str]


class GiveUp(TypedDict):
    """These jobs have failed for good, or the user has cancelled them. A launch that `goes_on` leaves them so."""

    event: Literal["give_up"]
    jobs: list[str]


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


class _FinishOptions(TypedDict, total=False):
    cut_short: bool  # by a signal or a halt, so that a search may have runs left to draw


class Finish(_FinishOptions):
    event: Literal["finish"]
    time: float


Event = (
    Format
    | LaunchLine
    | Runs
    | Draw
    | NodeHardware
    | Code
    | Start
    | End
    | Reread
    | Withdraw
    | Skip
    | Reset
    | Accept
    | Stale
    | Finish
    | Cancel
    | GiveUp
)

KINDS = {get_args(kind.__annotations__["event"])[0]: kind for kind in get_args(Event)}
KNOWN = {*KINDS, *(f"{name}.{key}" for name, kind in KINDS.items() for key in kind.__annotations__)}

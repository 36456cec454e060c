"""`sweeps reproduce`."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from sweeps.cli.display.text import make_console, print_table, say, short_path
from sweeps.cli.status_command import Folder
from sweeps.errors import SweepError
from sweeps.values import as_text
from sweeps.wording import and_more

if TYPE_CHECKING:
    from sweeps.engine.reproduce import Original
    from sweeps.store.snapshot import Snapshot


def reproduce(
    folder: Folder,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's name or id.")],
    out: Annotated[
        str | None, Option(metavar="DIR", help="A new results folder; default beside the old.")
    ] = None,
    address: Annotated[
        str | None, Option(metavar="ADDR", help="A running Ray cluster, as for launch.")
    ] = None,
) -> None:
    """Run a run again from its kept code, and show the old and new metrics side by side.

    Exit status: 0 if it ran, whatever the numbers.
    """
    from sweeps.cli.display.terminal_view import QuietEndView
    from sweeps.engine.launch import launch
    from sweeps.engine.options import Options
    from sweeps.engine.reproduce import find_original, plan_for
    from sweeps.node.own_names import COPY_FOLDER
    from sweeps.store import layout
    from sweeps.store.snapshot import Snapshot

    old, view, console = Snapshot(folder, all_runs=True), QuietEndView(), make_console()
    original = find_original(old.folder, old.state, run)
    free = (path for n in itertools.count(1) if not (path := Path(f"{old.folder}-reproduced-{n}")).exists())
    options = Options(out or str(next(free)), address, dashboard=False, pin=original.pin)
    plan = plan_for(original, old.folder, old.state, options, view)
    if ((target := options.results_folder(plan)) / layout.JOURNAL).exists():
        raise SweepError(f"{target} holds results already. Give --out a new folder.")
    status = launch(plan, options, view)
    if status < 128:
        new = Snapshot(target)
        say(console, "")
        print_table(console, ["metric", "old", "new", ""], _metric_rows(original, old, new))
        say(console, "\n" + "\n".join(_differences(original, old, new)) + f"\nresults: {short_path(target)}")
        say(console, f"what it wrote into the project: {short_path(target / COPY_FOLDER)}")
    raise typer.Exit(status)


def _metric_rows(original: "Original", old: "Snapshot", new: "Snapshot") -> Iterator[list[str]]:
    then, now = (
        s.runs.slice(s.runs["run_id"].to_pylist().index(original.run.id), 1).to_pylist()[0]
        for s in (old, new)
    )
    declared = [metric["name"] for metric in new.header["grid"].get("metrics", ())]
    last = {stage: new.state.last(original.run.key(stage)) for stage in original.run.stages}
    attempts = (*original.attempts.items(), *last.items())
    measured = [
        f"{stage}.{key}" for stage, attempt in attempts for key in (attempt and attempt.metrics) or ()
    ]
    for name in dict.fromkeys(["status", *declared, *measured]):
        before, after = ("" if row.get(name) is None else as_text(row[name]) for row in (then, now))
        change = "same" if before == after else _change(then.get(name), now.get(name))
        yield [name, before[:60], after[:60], change]


def _change(before: Any, after: Any) -> str:
    is_share = type(before) in (int, float) and type(after) in (int, float) and before and before == before
    return f"{100 * (after - before) / abs(before):+.2g}%" if is_share and after == after else "differs"


def _differences(original: "Original", old: "Snapshot", new: "Snapshot") -> Iterator[str]:
    from sweeps.node.tracing.dependencies import PACKAGE, shown
    from sweeps.project import kept

    version = original.pin.store.version(original.pin.launch)
    then: dict[str, str] = {}
    now = kept.KeptCode(new.folder).read_list(new.state.launches[-1]["provenance"]["kept"]["packages"])
    hardware, inputs = set[str](), set[str]()
    for stage, attempt in original.attempts.items():
        if kept.has_code(launch := old.state.launches[attempt.launch - 1]):
            then |= original.pin.store.read_list(launch["provenance"]["kept"]["packages"])
        if again := new.state.last(original.run.key(stage)):
            for a, b in zip(attempt.replicas, again.replicas, strict=False):
                hardware |= {f"{a.hardware} -> {b.hardware}"} if a.hardware != b.hardware else set()
            before, after = (
                old.state.code.get(attempt.code or "", {}),
                new.state.code.get(again.code or "", {}),
            )
            inputs |= kept.differing(before, after)
        if not kept.agrees(version, old.state, attempt.code):
            yield f"{stage} first ran with code that was edited after its launch began, and so was not kept"
    for what, changes in (
        ("files read", sorted(shown(name) for name in inputs if not name.startswith(PACKAGE))),
        ("packages", kept.package_changes(then, now)),
        ("hardware", sorted(hardware)),
    ):
        listed = ", ".join(changes[:20]) + and_more(len(changes) - 20)
        yield f"{what}: changed: {listed}" if changes else f"{what}: the same"

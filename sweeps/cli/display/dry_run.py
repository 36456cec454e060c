"""`--dry-run`: the plan, for people or for programs."""

import json
import math
import shlex
from typing import TYPE_CHECKING

from sweeps.cli.display.text import make_console, print_table, say, short_path
from sweeps.engine.control.orders import Say
from sweeps.engine.prepare.preview import Preview
from sweeps.engine.view import tell
from sweeps.plan.description import budget_text
from sweeps.plan.source import with_first_draws
from sweeps.spec.grid.roles import roles_text
from sweeps.spec.model import Plan, Run, StageSpec
from sweeps.spec.overrides import select
from sweeps.spec.stages import resolve
from sweeps.store import layout
from sweeps.values import as_text, strict
from sweeps.wording import counted

if TYPE_CHECKING:
    from sweeps.engine.submitted.submitting import SlurmRequest

_MOST_ROWS = 100


def print_plan(plan: Plan, preview: Preview, as_json: bool, slurm: "SlurmRequest | None" = None) -> None:
    given, options, folder = plan, preview.options, preview.options.results_folder(plan)
    plan = with_first_draws(plan, preview.state(plan)) if plan.grows else plan
    runs, console = select(plan, options.only), make_console()
    options.stages_to_rerun(plan)
    hide = plan.grid.secrets.hide
    if as_json:
        rows = (
            {"run": r.name, "run_id": r.id, "params": strict(hide(r.params)), "repeat": r.repeat}
            for r in runs
        )
        print("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]", file=console.file, flush=True)
        return
    grid = plan.grid
    names = dict.fromkeys([*(key for axis in grid.axes for key in axis.keys), *grid.drawn, *grid.derive])
    listing = runs[:_MOST_ROWS]
    cells = (
        [r.name, r.id, *(as_text(hide(r.params[name], name)) if name in r.params else "" for name in names)]
        for r in listing
    )
    print_table(console, ["run", "id", *names], cells)
    if len(runs) > _MOST_ROWS:
        say(console, f"... and {len(runs) - _MOST_ROWS:,} more; --json lists them all")
    picked = f" of {len(plan.runs):,}" if len(runs) < len(plan.runs) else ""
    stages = ", ".join(stage.name for stage in plan.stages)
    heading = f"{counted(len(runs), 'run')}{picked}, order {plan.grid.order}"
    if plan.grows:
        is_several = plan.search and plan.search.searches > 1
        listed = counted(len(runs), "run")
        listed = f"{listed}, the first of each search" if is_several else f"its first {listed}"
        heading = f"{budget_text(plan)}\nAbove are {listed}"
    say(console, f"\n{heading}; stages: {stages}; results in {short_path(folder)}")
    if roles := roles_text(plan):
        say(console, roles)
    say(console, f"\nThe first, {runs[0].name}:")
    for stage in plan.stages:
        say(console, f"  {stage.name}: {_resolved(plan, stage, runs[0])}")
    if (folder / layout.JOURNAL).is_file():
        say(console, "\nWith the results so far, a launch would say:")
        _foretell(given, preview)
    if slurm:
        _check_jobs(given, preview, slurm)


def _check_jobs(plan: Plan, preview: Preview, slurm: "SlurmRequest") -> None:
    from sweeps.engine.prepare.preparation import prepare
    from sweeps.engine.submitted.submitting import accepted, check_fit

    submission, code = accepted(slurm, plan.name, preview.options.results_folder(plan)), preview.code(plan)
    check_fit(prepare(plan, preview.options, preview.state(plan), code, code.disk, is_dry=True), submission)
    head = "" if submission.head is None else f"\n  head:    sbatch {shlex.join(submission.options('head'))}"
    preview.view.say(
        f"\nSlurm accepts the jobs:{head}\n  workers: sbatch {shlex.join(submission.options('worker'))}"
    )


def _foretell(plan: Plan, preview: Preview) -> None:
    from sweeps.engine.prepare.notices import announcement
    from sweeps.engine.prepare.preparation import prepare

    state, code = preview.state(plan), preview.code(plan)
    work = prepare(plan, preview.options, state, code, code.disk, is_dry=True)
    tell(preview.view, [Say(work.refusal)] if work.refusal else announcement(work, state))


def _resolved(plan: Plan, stage: StageSpec, run: Run) -> str:
    unit = resolve.unit_of(plan.grid, stage, run)
    setup = resolve.setup_of(stage, unit.params)
    stand_ins, hide = resolve.stand_ins(stage, math.ceil(setup.needs[0].cpus)), plan.grid.secrets.hide
    invocation = resolve.invocation_of(plan.grid, stage, unit, stand_ins, lambda name: f"${{envvar:{name}}}")
    if invocation.command:
        return shlex.join(hide(invocation.command))
    params = ", ".join(f"{name}={as_text(value)}" for name, value in hide(invocation.params).items())
    return f"{setup.call}, given what it names of: {params}" if params else str(setup.call)

"""`sweeps launch` and `sweeps debug`. Imports are late, so that `--help` and `--dry-run` answer at once."""

import gc
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from sweeps.cli.app import exit_after
from sweeps.errors import SweepError

if TYPE_CHECKING:
    from sweeps.engine.options import Options
    from sweeps.engine.prepare.preview import Preview
    from sweeps.engine.submitted.submitting import SlurmRequest
    from sweeps.spec.model import Plan

Spec = Annotated[str, typer.Argument(metavar="SPEC", help="The YAML file.")]
Sets = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Replace a parameter or an axis; a list is an axis: 'width=[64,256]'.",
    ),
]
Repeats = Annotated[int | None, Option(metavar="N", help="Replace `repeats`.")]
Program = Annotated[
    str | None, Option(metavar="FILE", help="The script, for a W&B sweep file that names none.")
]


def options_from(wait_for_nodes: float | str, **others: Any) -> "Options":
    from sweeps.engine.options import Options
    from sweeps.spec.stages.resolve import seconds_of

    try:
        return Options(wait_for_nodes=seconds_of(wait_for_nodes), **others)
    except ValueError:
        raise SweepError(f"--wait-for-nodes {wait_for_nodes}: give a time such as 90s, 10m or 1h.") from None


def slurm_request(
    slurm: str | None, head: str | None, max_jobs: int | None, options: "Options", address: str | None
) -> "SlurmRequest | None":
    """Check how the options for Slurm go with the others, and mark `options` as submitted if there are any."""
    if slurm is None:
        if head is not None or max_jobs is not None:
            raise SweepError("--slurm-head and --max-jobs go with --slurm, which has the workers' options.")
        return None
    from sweeps.engine.submitted.submitting import SlurmRequest

    if address or options.wait_for_nodes or options.cpus is not None or options.gpus is not None:
        raise SweepError(
            "--slurm brings its own nodes, so leave out --address, --cpus, --gpus and --wait-for-nodes. The size "
            'of a worker goes inside the quotes: --slurm "--time=4:00:00 --gpus=1 --cpus-per-task=8".'
        )
    options.is_submitted, options.address = True, None
    return SlurmRequest(slurm, head, max_jobs)


def plan_from(
    spec: str | dict[str, Any],
    sets: Mapping[str, Any] | None,
    repeats: int | None,
    preview: "Preview",
    program: str | None = None,
) -> "Plan":
    from sweeps.spec.load import load_plan

    gc.disable()  # until the launch has read its journal: a large sweep is millions of objects, and no garbage
    plan = load_plan(
        spec,
        sets,
        repeats,
        program=program,
        on_cluster=bool(preview.options.address),
        code=preview.project,
        launches=preview.launches,
    )
    for warning in plan.warnings:
        preview.view.warn(warning)
    return plan


def launch(
    spec: Spec,
    out: Annotated[
        str | None, Option(metavar="DIR", help="The results folder; default <project>/results/<name>.")
    ] = None,
    address: Annotated[
        str | None,
        Option(metavar="ADDR", help="A running Ray cluster; default RAY_ADDRESS, else an embedded Ray."),
    ] = None,
    cpus: Annotated[
        int | None, Option(metavar="N", help="CPUs of the embedded Ray; default all allowed.")
    ] = None,
    gpus: Annotated[
        int | None, Option(metavar="N", help="GPUs of the embedded Ray; default all visible.")
    ] = None,
    sets: Sets = None,
    repeats: Repeats = None,
    program: Program = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Execute just the matching runs and their references."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan, start nothing.")] = False,
    as_json: Annotated[
        bool, Option("--json", help="With --dry-run: the runs as JSON, in launch order.")
    ] = False,
    stale: Annotated[
        str | None,
        Option(
            metavar="rerun|keep|pin",
            help="Execute stale stages again, accept them until the next change, or go on with their kept code.",
        ),
    ] = None,
    rerun: Annotated[
        str | None, Option(metavar="STAGE", help="Execute that stage and the later ones again.")
    ] = None,
    max_failures: Annotated[
        int | None, Option(metavar="N", help="Start nothing new after N failed runs.")
    ] = None,
    wait_for_nodes: Annotated[
        str,
        Option(metavar="TIME", show_default=False, help="Let an autoscaler meet a request that no node can."),
    ] = "0",
    no_dashboard: Annotated[bool, Option("--no-dashboard", help="Don't start Ray's dashboard.")] = False,
    freeze: Annotated[
        bool, Option("--freeze", help="Run the code as it is now, so that you can go on editing.")
    ] = False,
    detach: Annotated[
        bool, Option("--detach", help="Return once it has started; it outlives the terminal.")
    ] = False,
    update: Annotated[
        bool, Option("--update", help="Hand the spec to the launch that is running, if one is.")
    ] = False,
    mirror: Annotated[
        str | None,
        Option(metavar="URL", help="Keep a copy of the results folder there, as in s3://bucket/grid."),
    ] = None,
    on_end: Annotated[
        str | None,
        Option(metavar="COMMAND", help="Run this when the launch ends, with a summary as JSON for input."),
    ] = None,
    slurm: Annotated[
        str | None,
        Option(
            metavar="OPTIONS",
            help="Submit to Slurm and return. These are sbatch's options for one worker job.",
        ),
    ] = None,
    max_jobs: Annotated[
        int | None, Option(metavar="N", help="With --slurm: the most worker jobs in the queue; default 16.")
    ] = None,
    slurm_head: Annotated[
        str | None,
        Option(
            metavar="OPTIONS", help="With --slurm: options for the launcher's own job, or `here` for none."
        ),
    ] = None,
) -> None:
    """Run a sweep, or resume it.

    Exit status: 0 every run asked for is ok; 1 some are not; 2 nothing was started; 129, 130, 143 interrupted.
    """
    from sweeps.cli.display.terminal_view import TerminalView
    from sweeps.engine.prepare.preview import Preview
    from sweeps.spec.overrides import parse_pairs

    if as_json and not dry_run:
        raise SweepError("--json goes with --dry-run. A sweep's own record is its manifest.json.")
    options = options_from(
        wait_for_nodes,
        out=out,
        address=address,
        cpus=cpus,
        gpus=gpus,
        only=parse_pairs("--only", only or ()),
        stale=stale,
        rerun=rerun,
        max_failures=max_failures,
        dashboard=not no_dashboard,
        freeze=freeze,
        update=update,
        mirror=mirror,
        on_end=on_end,
    )
    view, request = TerminalView(), slurm_request(slurm, slurm_head, max_jobs, options, address)
    with Preview(options, view) as preview:
        try:
            plan = plan_from(spec, dict(parse_pairs("--set", sets or ())), repeats, preview, program)
        except SweepError as error:
            if on_end and not dry_run:
                from sweeps.engine.runtime.on_end import summary_of, tell_end

                tell_end(on_end, summary_of(spec, None, 2, str(error)), os.environ, view)
            raise
        if dry_run:
            from sweeps.cli.display.dry_run import print_plan

            return print_plan(plan, preview, as_json, request)
    from sweeps.cli.starting import start

    raise typer.Exit(start(plan, options, view, request, exit_after if detach else None))


def debug(
    spec: Spec,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's name or id, as --dry-run lists them.")],
    sets: Sets = None,
    repeats: Repeats = None,
    program: Program = None,
    out: Annotated[
        str | None,
        Option(metavar="DIR", help="For a search: the results folder that has the run. It is only read."),
    ] = None,
) -> None:
    """Execute one run in the foreground, without Ray, so that breakpoint() works."""
    from sweeps.cli.display.terminal_view import DebugView
    from sweeps.engine.debug import debug
    from sweeps.engine.prepare.preview import Preview
    from sweeps.plan.source import with_first_draws
    from sweeps.spec.overrides import parse_pairs

    with Preview(options_from(0, address="local", out=out), DebugView()) as preview:
        plan = plan_from(spec, dict(parse_pairs("--set", sets or ())), repeats, preview, program)
        plan = with_first_draws(plan, preview.state(plan)) if plan.grows else plan
    raise typer.Exit(debug(plan, run, preview.view))

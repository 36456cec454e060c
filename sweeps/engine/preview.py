"""What a launch would make of the results so far. It takes no lock and writes nothing."""

import os
from pathlib import Path

from sweeps.bundle import bundle_root
from sweeps.engine import notices, requests
from sweeps.engine.options import Options
from sweeps.engine.progress import View
from sweeps.node.sources import Paths
from sweeps.plan.jobs import build_jobs, jobs_of
from sweeps.project.staleness import World, assess
from sweeps.spec.model import Plan, Run
from sweeps.store.journal import replay


def world_at(paths: Paths) -> World:
    return World(
        paths.fingerprint,
        lambda folder: os.path.isdir(f"{paths.results}/{folder}"),
        lambda folder: requests.has_files(f"{paths.results}/{folder}"),
    )


def preview(plan: Plan, asked: list[Run], options: Options, folder: Path, view: View) -> None:
    state, (jobs, chains) = replay(folder), build_jobs(plan)
    wanted, world = (
        jobs_of(asked, chains),
        world_at(Paths(str(plan.project), str(bundle_root()), str(folder))),
    )
    verdict = assess(plan, jobs, wanted, state, world, options.stale, options.stages_to_rerun(plan))
    if verdict.undecided:
        view.say(notices.stale_refusal(verdict))
    else:
        notices.announce(plan, verdict, len(wanted), state, view)

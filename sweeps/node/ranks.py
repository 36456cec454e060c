"""Keeps a stage from taking itself for one rank of the job that the launcher runs in.

Lightning and its like read these variables, and would train on one rank's share of the data.
"""

import re
from collections.abc import Mapping

_OF_A_JOB = re.compile(
    r"(SLURM|SLURMD|SRUN|PMI|PMIX|PALS|JSM_NAMESPACE|MV2_COMM_WORLD|TORCHELASTIC|PET)_|MPI_LOCAL"
    r"|OMPI_(COMM_WORLD|WORLD|APP_CTX|NUM_APP|UNIVERSE|FIRST_RANKS|ARGV|COMMAND|FILE_LOCATION)"
    r"|OMPI_MCA_(orte_|ess|pmix$|initial_wdir|num_procs)"
)
# These describe the site, not a rank.
_OF_THE_SITE = re.compile(r"SLURM_(CONF|TMPDIR)|PMIX_MCA_")
_OF_TORCHRUN = re.compile(r"((LOCAL|GROUP|ROLE|NODE)_)?(RANK|WORLD_SIZE)$|ROLE_NAME$|MASTER_(ADDR|PORT)$")


def without_rank(environment: Mapping[str, str]) -> dict[str, str]:
    # A group of one is how people run a distributed script by itself.
    in_group = environment.get("WORLD_SIZE", "1") != "1"
    return {
        name: value
        for name, value in environment.items()
        if _OF_THE_SITE.match(name) or not (_OF_A_JOB.match(name) or (in_group and _OF_TORCHRUN.match(name)))
    }

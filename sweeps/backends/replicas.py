"""What the replicas of one attempt must know of each other: the variables that `torchrun` would set."""

import secrets
from collections.abc import Sequence

from sweeps.node.attempt import AttemptRequest
from sweeps.node.interfaces import ADDRESS_VARIABLE, LOOPBACK


def local_view(gpus: list[list[str]]) -> tuple[list[str], list[int]]:
    """Return the devices that the replicas on one node see, and their local ranks, given each one's GPUs.

    `cuda:LOCAL_RANK` is each one's GPU. So replicas that share a device share a local rank too.
    """
    firsts = list(dict.fromkeys(own[0] for own in gpus if own))
    visible = list(dict.fromkeys([*firsts, *(gpu for own in gpus for gpu in own)]))
    spare = iter(range(len(firsts), len(firsts) + len(gpus)))
    return visible, [firsts.index(own[0]) if own else next(spare) for own in gpus]


def as_group(
    requests: Sequence[AttemptRequest], nodes: list[tuple[str, str]], gpus: list[list[str]], port: int
) -> list[AttemptRequest]:
    """Add torchrun's variables, given each rank's node (id, address) and GPUs, and a free port on rank 0's node."""
    is_local = len(set(nodes)) == 1
    shared = {
        "WORLD_SIZE": len(requests),
        "GROUP_WORLD_SIZE": len(set(nodes)),
        "ROLE_WORLD_SIZE": len(requests),
        "ROLE_NAME": "default",
        "MASTER_ADDR": LOOPBACK if is_local else nodes[0][1],
        "MASTER_PORT": port,
        "TORCHELASTIC_RUN_ID": secrets.token_hex(16),  # known only to this attempt, so it can be its password
        "TORCHELASTIC_USE_AGENT_STORE": False,  # rank 0 opens the store
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
    }
    group = list(requests)
    for group_rank, node in enumerate(dict.fromkeys(nodes)):
        ranks = [rank for rank, other in enumerate(nodes) if other == node]
        visible, local_ranks = local_view([gpus[rank] for rank in ranks])
        for rank, local_rank in zip(ranks, local_ranks, strict=True):
            own = {
                "RANK": rank,
                "ROLE_RANK": rank,
                "LOCAL_RANK": local_rank,
                "LOCAL_WORLD_SIZE": len(ranks),
                "GROUP_RANK": group_rank,
                ADDRESS_VARIABLE: LOOPBACK if is_local else node[1],
            }
            env = {name: str(value) for name, value in (shared | own).items()} | group[rank].env
            group[rank] = group[rank]._replace(env=env, visible_gpus=visible if gpus[rank] else [])
    return group

"""Sharing GPUs by memory, and asking for nodes: the controller on invented machines."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.simulation import Simulation
from sweeps.backends.base import Ended
from sweeps.engine.control.orders import Demand, Tick
from sweeps.node.attempt import Outcome
from sweeps.schedule.ledger import Node
from sweeps.status import Status

GIB = 1 << 30


def machine(name, cpus, *gibibytes):
    return Node(
        name, (name,), {"CPU": cpus, "GPU": len(gibibytes)}, gpu_bytes=tuple(n * GIB for n in gibibytes)
    )


def sweep(runs, nodes, keys=None, wait_for_nodes=0, **stage):
    spec = {
        "grid": {"n": list(range(runs))},
        "stages": {"go": {"command": "echo {n}", **stage}},
        **(keys or {}),
    }
    launch = Simulation(spec, nodes, wait_for_nodes=wait_for_nodes)
    launch.add(launch.jobs.values())
    return launch


def on_each_gpu(launch):
    return Counter((s.node.id, gpu) for a in launch.running.values() for s in a.allocations for gpu in s.gpus)


def run_out(launch, key, shared):
    outcome = Outcome(Status.FAILED, "CUDA out of memory. Tried to allocate", 1, gpu_shared=shared)
    launch.send(Ended(key, [outcome] * len(launch.running.pop(key).allocations)))


def test_gpus_of_different_sizes_get_different_numbers_of_stages():
    launch = sweep(30, [machine("a", 64, 80, 24, 8), machine("b", 64, 40)], gpu_memory="10GiB")
    assert on_each_gpu(launch) == {("a", 0): 8, ("a", 1): 2, ("b", 0): 4}
    assert len(sweep(9, [machine("a", 64, 24)], gpu_memory="8GiB").running) == 3


def test_few_stages_are_spread_and_no_gpu_is_given_more_than_its_part_of_the_cores():
    assert set(on_each_gpu(sweep(4, [machine("a", 16, *[80] * 4)], gpu_memory="1GiB")).values()) == {1}
    launch = sweep(20, [machine("a", 8, *[80] * 4)], gpu_memory="1GiB")
    assert [attempt.allocations[0].need.gpus for attempt in launch.running.values()] == [0.5] * 8


def test_a_gpu_of_unknown_size_is_not_shared_and_auto_may_find_none():
    assert len(sweep(3, [machine("a", 8, 0)], gpu_memory="1GiB").running) == 1
    on_cpu = sweep(3, [machine("a", 8)], gpu_memory="auto", gpus="auto")
    assert len(on_cpu.running) == 3 and not on_each_gpu(on_cpu)


def test_auto_learns_the_highest_peak_with_a_margin_and_a_later_launch_remembers_it():
    launch = sweep(30, [machine("a", 64, 40)], gpu_memory="auto")
    (first,) = launch.running
    launch.end(first, Status.FAILED, peak_gpu_bytes=GIB)
    (second,) = launch.running
    launch.end(second, peak_gpu_bytes=4 * GIB)
    assert len(launch.running) == 8
    for peak, key in enumerate(list(launch.running)):
        launch.end(key, peak_gpu_bytes=(8 - peak) * GIB)
    assert len(launch.running) == 4
    launch.restart()
    launch.add(launch.jobs.values())
    assert len(launch.running) == 4


def test_running_out_alone_is_a_failure_and_counts_against_retries():
    launch = sweep(1, [machine("a", 8, 40)], gpu_memory="4GiB", retries=1)
    (key,) = launch.running
    for shared in (True, False, False):
        run_out(launch, key, shared)
    assert launch.controller.is_done and len(launch.started) == 3


@pytest.mark.parametrize(
    "error",
    [
        "cuda runtime error (2) : out of memory",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "Unable to find a valid cuDNN algorithm to run convolution",
    ],
)
def test_a_group_gets_whole_gpus_even_if_the_replica_that_ran_out_was_stopped_first(error):
    launch = sweep(1, [machine("a", 8, 40, 40)], gpu_memory="4GiB", gpus=0.5, replicas=2)
    (key,) = launch.running
    ends = [(Status.FAILED, "Connection closed by peer"), (Status.CANCELLED, error)]
    del launch.running[key]
    launch.send(Ended(key, [Outcome(*end, gpu_shared=True) for end in ends]))
    assert [allocation.need.gpus for allocation in launch.running[key].allocations] == [1, 1]


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(2, 12), st.lists(st.sampled_from([8, 24, 80]), min_size=1, max_size=3)),
        min_size=1,
        max_size=3,
    ),
    st.lists(st.sampled_from([0.5, 1, 3, 7.5, 20, 79, 100]), min_size=1, max_size=20),
    st.sampled_from(["auto", "1GiB", "7.5GiB"]),
    st.sampled_from([1, 1, 2]),
    st.randoms(use_true_random=True),
)
def test_whatever_some_gpu_can_hold_succeeds_and_no_gpu_is_promised_more_than_it_has(
    machines, uses, asked, replicas, random
):
    nodes = [machine(str(i), cpus, *sizes) for i, (cpus, sizes) in enumerate(machines)]
    launch, met = sweep(len(uses), nodes, gpu_memory=asked, replicas=replicas), set()
    while not launch.controller.is_done:
        assert launch.running, "deadlock"
        tenants = {}
        for key, attempt in launch.running.items():
            for allocation in attempt.allocations:
                tenants.setdefault((allocation.node, allocation.gpus[0]), []).append(
                    (key, allocation.need.gpu_memory)
                )
        starved = set()
        for (node, gpu), here in tenants.items():
            keys = [key for key, _ in here]
            assert len(set(keys)) == 1 or sum(promised for _, promised in here) <= node.gpu_bytes[gpu] * 1.001
            met.update(keys if len(keys) > 1 else ())
            if sum(uses[launch.jobs[key].unit.params["n"]] for key in keys) * GIB > node.gpu_bytes[gpu]:
                starved.update(keys)
        key = random.choice(sorted(launch.running))
        shared = key in met
        met.discard(key)
        if key in starved:
            run_out(launch, key, shared)
        else:
            launch.end(
                key, peak_gpu_bytes=int(uses[launch.jobs[key].unit.params["n"]] * GIB), gpu_shared=shared
            )
    assert max(Counter(launch.started).values()) <= 4  # beside others, and alone on each size
    sizes = sorted((size for _, sizes in machines for size in sizes), reverse=True)
    for job in launch.jobs.values() if replicas == 1 else ():
        assert (launch.status(job) == Status.OK) == (uses[job.unit.params["n"]] <= sizes[0])


def test_the_hint_to_share_comes_only_where_sharing_would_help():
    def hints(runs=100, busy=0.1, peak=GIB, **stage):
        launch = sweep(runs, [machine("a", 8, 40)], **{"gpus": 1, **stage})
        while launch.running:
            launch.end(next(iter(launch.running)), peak_gpu_bytes=peak, gpu_busy=busy)
        return list(launch.controller.hints())

    (hint,) = hints()
    assert "busy 10% of the time, and took at most 1.0 GiB" in hint and "gpu_memory: auto" in hint
    for case in ({"runs": 5}, {"busy": 0.8}, {"busy": None}, {"peak": 30 * GIB}, {"peak": None}):
        assert not hints(**case)
    assert not hints(gpus=0.5) and not hints(exclusive=True) and not hints(gpu_memory="auto")


def test_nodes_are_asked_for_as_far_as_the_backlog_and_max_parallel_go():
    def demanded(launch):
        orders = launch.send(Tick(list(launch.nodes.values())))
        return [len(order.shapes) for order in orders if isinstance(order, Demand)]

    assert demanded(sweep(9, [machine("a", 2)])) == []
    assert demanded(sweep(9, [machine("a", 2)], wait_for_nodes=60)) == [7]
    launch = sweep(9, [machine("a", 2)], {"max_parallel": 5}, wait_for_nodes=60)
    assert (demanded(launch), demanded(launch)) == ([3], [])
    launch.join(machine("b", 8))
    assert demanded(launch) == [0]

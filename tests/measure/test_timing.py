"""The timers, against a clock that the test moves."""

import pytest
import torch

from sweeps import SweepError, measure
from sweeps.measure import timing


class Clock:
    now = 0.0

    def work(self, durations):
        """A function whose calls take these times."""
        remaining = iter(durations)

        def call():
            self.now += next(remaining)

        return call


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.now)
    return clock


def test_a_timer_counts_its_blocks_but_not_the_warm_up_or_the_gaps(clock):
    timer = measure.Timer(warmup=1)
    for seconds in (50, 2, 3):
        with timer:
            clock.now += seconds
        clock.now += 100
    assert (timer.laps, timer.seconds) == ([2, 3], 5)


def test_a_timer_is_charged_for_the_device_work_that_its_block_queued_and_no_other(clock, monkeypatch):
    queued = [40]

    def drain(device):
        assert device == torch.device("cuda:1")
        clock.now += sum(queued)
        queued.clear()

    monkeypatch.setattr(torch.cuda, "synchronize", drain)
    with measure.Timer("cuda:1") as timer:
        queued.append(7)
    assert timer.seconds == 7


def test_a_timer_without_a_device_waits_for_cuda_once_it_is_in_use(clock, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", clock.work([40, 7]))
    with measure.Timer() as timer:
        pass
    assert timer.seconds == 7


def test_a_timer_with_no_counted_lap_has_no_time_rather_than_zero():
    timer = measure.Timer(warmup=1)
    with timer:
        pass
    with pytest.raises(KeyError), timer:
        raise KeyError
    with pytest.raises(SweepError, match="no lap"):
        _ = timer.seconds


def test_a_timer_cannot_be_nested_in_itself():
    with measure.Timer() as timer, pytest.raises(SweepError, match="already running"), timer:
        pass


def test_timing_a_traced_block_warns():
    with measure.AllocationTrace(), pytest.warns(RuntimeWarning, match="separate pass"), measure.Timer():
        pass


@pytest.mark.parametrize(("seconds", "steps"), [(0, 4), (3, 6)])
def test_throughput_runs_for_both_its_steps_and_its_seconds(clock, seconds, steps):
    step = clock.work([99, 99] + [0.5] * 10)
    rate = measure.throughput(step, examples=32, warmup=2, steps=4, seconds=seconds)
    assert rate.metrics() == {"steps": steps, "seconds": steps / 2, "steps_per_s": 2, "ex_per_s": 64}


def test_latency_gives_the_median_and_the_tail(clock):
    result = measure.latency(clock.work([9999, *range(100, 0, -1)]), warmup=1, calls=100)
    assert result == measure.Latency(100, 1000, 50_500, 95_000, 99_000, 100_000)


def test_latency_goes_on_until_its_seconds_are_spent(clock):
    assert measure.latency(clock.work([50] + [1] * 9), warmup=1, calls=2, seconds=5).calls == 5


@pytest.mark.parametrize(
    ("function", "name"),
    [(measure.latency, "calls"), (measure.latency, "warmup"), (measure.throughput, "steps")],
)
def test_a_count_that_measures_nothing_is_refused(function, name):
    with pytest.raises(SweepError, match=f"`{name}` is -1"):
        function(lambda: None, **{name: -1})

"""Successive halving on rows, with no process."""

import math

import pytest

from sweeps.metrics.declared import Declared
from sweeps.plan.halving import Curve
from sweeps.plan.stopping import Stopper
from sweeps.plan.trials import Result, Trial
from sweeps.spec.model import Halving

LOSS = Declared("loss", "go", "loss", goal="min")


def rows(*losses):
    return [{"epoch": epoch, "loss": loss} for epoch, loss in enumerate(losses, 1)]


def stopper(metric=LOSS, by="epoch", in_turn=False):
    return Stopper(Halving(by, 1, 3), metric, in_turn)


def verdicts(judge, *curves):
    return [judge.see(Trial(number, {}, []), 1, curve) for number, curve in enumerate(curves)]


def test_only_the_best_third_at_a_rung_go_on():
    said = verdicts(stopper(), *(rows(loss) for loss in (5, 6, 4, 4, 4.5, math.inf, 4.4, 9, 4.3)))
    assert [bool(reason) for reason in said] == [False, True, False, False, True, True, True, True, False]
    assert said[1] == "at epoch 1, its loss had place 2 of 2 trials"


def test_a_trial_is_judged_at_rungs_only_and_by_the_declared_value_so_far():
    assert "at epoch 3" in verdicts(stopper(), rows(5, 4, 3, 2), rows(4, 1, 3.5, 0))[1]
    assert verdicts(stopper(LOSS._replace(take="min")), rows(5, 4, 3, 2), rows(4, 1, 3.5, 0))[1] is None
    assert "at epoch 1" in verdicts(stopper(LOSS._replace(goal="max")), rows(5), rows(4))[1]


def test_the_counter_may_have_rows_of_its_own_or_be_left_out():
    def apart(loss):
        return [{"epoch": 1, "batch_loss": 0}, {"loss": loss}]

    assert "at epoch 1" in verdicts(stopper(), apart(1), apart(2))[1]
    assert "at logged value 3" in verdicts(stopper(by=None), apart(1) * 3, apart(1) * 2 + apart(2))[1]


def test_a_first_value_of_nan_is_not_the_worst():
    assert verdicts(stopper(), rows(5, 4, 3), rows(math.nan, 2, 1)) == [None, None]


def test_a_trial_is_not_compared_with_one_that_had_longer():
    late = [{"epoch": 0.94, "loss": 1}, {"epoch": 1.88, "loss": 0.6}]
    assert verdicts(stopper(), late, rows(0.8)) == [None, None] and verdicts(stopper(), late, rows(1.1))[1]


def test_a_metric_without_a_value_is_not_worked_out_at_every_row():
    sizes = []
    assert not list(
        Curve(Halving("epoch", 1, 3), "loss", lambda so_far: sizes.append(len(so_far))).extend(
            rows(*[1] * 3000)
        )
    )
    assert sum(sizes) < 15 * 3000


def test_a_trial_at_its_last_step_is_not_stopped():
    judge = stopper()
    assert judge.end(Trial(0, {}, []), rows(5, 4, 3), was_stopped=False, is_ok=True) is None
    assert verdicts(judge, rows(4, 4, 4)) == [None]


def test_in_turn_a_trial_counts_as_stopped_however_late_the_signal_came():
    for late, was_stopped in ((rows(6), True), (rows(6, 0, 0), True), (rows(6, 0, 0, 0), False)):
        judge = stopper(in_turn=True)
        judge.end(Trial(0, {}, []), rows(5, 4, 3, 2), was_stopped=False, is_ok=True)
        assert judge.end(Trial(1, {}, []), late, was_stopped=was_stopped, is_ok=not was_stopped) == Result(
            6, 0
        )
        assert verdicts(judge, rows(4, 2, 2)) == [None]


def test_a_new_attempt_is_judged_anew():
    judge, trial = stopper(), Trial(1, {}, [])
    verdicts(judge, rows(5))
    assert (
        judge.see(trial, 1, rows(6)) and not judge.see(trial, 1, rows(7)) and not judge.see(trial, 2, rows(4))
    )


def test_rows_that_could_never_stop_a_run_are_explained():
    assert stopper().flaw_in(rows(1)) is None
    assert "no number as 'epoch'. Did you mean 'Epoch'?" in stopper().flaw_in([{"Epoch": 1, "loss": 1}])
    assert "no number as 'loss'. It logged no rows at all." in stopper().flaw_in([])
    assert "it ended at epoch 0.5" in stopper().flaw_in([{"epoch": 0.5, "loss": 1}])


def test_neither_a_trial_that_has_failed_nor_one_that_has_diverged_keeps_its_place():
    judge, crashed = stopper(LOSS._replace(take="min")), Trial(0, {}, [])
    judge.see(crashed, 1, rows(0))
    judge.end(crashed, rows(0), was_stopped=False, is_ok=False)
    healthy, diverged = verdicts(judge, rows(5, 4, 3), rows(1, math.nan, math.nan))
    assert healthy is None and "at epoch 3" in diverged


def test_a_trial_that_is_taken_over_is_not_stopped_for_a_rung_that_it_had_passed():
    for losses, reason in (((6, 2, 1), None), ((6, 5, 4), "at epoch 3")):
        judge = stopper()
        verdicts(judge, rows(5, 4, 3, 2))
        said = judge.see(Trial(1, {}, []), 2, rows(*losses), is_taken_over=True)
        assert (said and said[:10]) == reason


def automatic():
    return Stopper(Halving("epoch", None, 3), LOSS, in_turn=False)


@pytest.mark.parametrize(
    ("counts", "after"),
    [
        (range(1, 28), 9),
        (range(10), 3),
        (range(1, 11), 4),
        (range(500, 3001, 500), 1000),
        (range(10_100, 11_000, 100), 10_300),
        ([1, 2, 4, 8, 16, 32], 16),
        ([1, 2], 1),
        ([0, 1], 1),
        ([0], None),
    ],
)
def test_the_first_rung_is_a_third_of_the_way_by_default(counts, after):
    judge = automatic()
    judge.place_rungs([{"epoch": count, "loss": 1} for count in counts])
    assert judge.halving.after == after


def test_nothing_is_stopped_until_a_sound_trial_has_finished_nor_for_a_rung_passed_by_then():
    judge, early = automatic(), Trial(1, {}, [])
    judge.end(Trial(0, {}, []), rows(1, math.nan), was_stopped=False, is_ok=True)
    assert not judge.see(early, 1, rows(9, 9, 9)) and not judge.has_rungs
    judge.end(Trial(2, {}, []), rows(*[5] * 6), was_stopped=False, is_ok=True)
    assert not judge.see(early, 1, rows(9, 9, 9, 9)[3:])
    assert verdicts(judge, rows(6), rows(6, 6)) == [None, "at epoch 2, its loss had place 2 of 4 trials"]


def test_a_metric_that_is_logged_once_is_explained():
    assert "only at epoch 1" in automatic().flaw_in(rows(1)) and automatic().flaw_in(rows(1, 1)) is None

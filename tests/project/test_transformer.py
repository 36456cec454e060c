"""The transformer's two workloads, called directly."""

import numpy as np
import pytest
import torch

from models.transformer import Follower
from sweeps import SweepError, measure
from sweeps.measure import AuditError
from tasks import checkpoint, forecast, lookup, series

TINY = {"nodes": 8, "hops": 4, "width": 32, "batch_size": 32}


def test_answers_follow_the_table():
    assert lookup.answers(torch.tensor([[2, 0, 3, 1]]), 3)[0].tolist() == [
        [2, 3, 1],
        [0, 2, 3],
        [3, 1, 0],
        [1, 0, 2],
    ]


def test_held_out_tables_never_occur_in_training_even_in_the_smallest_world():
    parts = (lookup.TRAINING, lookup.VALIDATION, lookup.HELD_OUT)
    seen = [set(map(tuple, lookup.tables(20_000, 8, 5, part).tolist())) for part in parts]
    assert len(set.union(*seen)) == sum(map(len, seen)) > 5000  # of the 5,040 cycles that there are


def test_looping_adds_passes_and_no_parameters():
    looped, stacked = (
        Follower(8, 4, 16, depth=1, heads=2, loops=3),
        Follower(8, 4, 16, depth=3, heads=2, loops=1),
    )
    stacked.load_state_dict(looped.state_dict(), strict=False)
    for block in stacked.body.blocks:
        block.load_state_dict(looped.body.blocks[0].state_dict())
    tables = lookup.tables(2, 8, 0, lookup.TRAINING)
    assert looped(tables).equal(stacked(tables))
    assert len(looped.body.blocks) == 1


def test_a_second_layer_reaches_hops_that_one_cannot(new_stage):
    solved = []
    for depth in (1, 2):
        new_stage()
        lookup.train(**TINY, depth=depth, steps=250, lr=1e-2)
        solved.append(lookup.audit()["hops_solved"])
    assert solved[0] < solved[1]


def test_lookup_training_resumes_exactly_and_its_audit_sees_a_changed_checkpoint(new_stage, monkeypatch):
    monkeypatch.setattr(lookup, "STEPS_PER_REPORT", 4)
    unbroken = new_stage()
    lookup.train(**TINY, steps=10)
    broken, save = new_stage(), checkpoint.save

    def save_and_die(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "save", save_and_die)
    for _ in range(3):  # it gets a third of the way each time, so it can only finish by resuming
        with pytest.raises(KeyboardInterrupt):
            lookup.train(**TINY, steps=10)
    lookup.train(**TINY, steps=10)
    assert measure.parity(broken.dir / "model.pt", unbroken.dir / "model.pt")

    model = torch.load(broken.dir / "model.pt")
    torch.save(model | {"head.weight": 2 * model["head.weight"]}, broken.dir / "model.pt")
    with pytest.raises(AuditError, match="reported validation_loss"):
        lookup.audit()


def test_a_window_is_scaled_by_its_past_alone(tmp_path):
    np.savetxt(tmp_path / "series.csv", [[0, 5], [2, 7], [100, 9], [4, 11]], delimiter=",")
    windows = series.Windows(series.load(str(tmp_path / "series.csv"), 0, 0, 0), context=2, horizon=1)
    assert len(windows) == 4
    assert torch.cat(windows[0]).tolist() == pytest.approx([-1, 1, 99], rel=1e-4)
    assert torch.cat(windows[3]).tolist() == pytest.approx([-1, 1, 3], rel=1e-4)


def test_a_diverging_forecaster_reports_no_speed(new_stage):
    new_stage()
    with pytest.raises(AuditError, match="not finite"):
        forecast.train(width=8, depth=1, lr=1e30, seconds=0)


@pytest.mark.parametrize(
    ("function", "params", "message"),
    [
        (lookup.train, {"hops": 16}, "less than `nodes`"),
        (lookup.train, {"loops": 0}, "`loops` is 0"),
        (forecast.train, {"data": "mnist"}, "npy or .csv"),
        (forecast.train, {"length": 100}, "shorter than"),
        (forecast.loader, {"series": 1, "length": 150}, "too few for a batch"),
    ],
)
def test_a_bad_parameter_is_named(new_stage, function, params, message):
    new_stage()
    with pytest.raises(SweepError, match=message):
        function(**params)

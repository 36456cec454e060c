"""The bundled `train` with a fault planted in it, for the tests' specs to name."""

import json
import os
import signal

import psutil

import sweeps
from tasks import checkpoint
from tasks.fit import Fit
from tasks.train import train as sound_train


def train(fault, **params):
    step, save, stage = Fit.step, checkpoint.save, sweeps.current()

    def unweighted(self, rows, batch_size):
        """The mean of each replica's own mean, as plain DistributedDataParallel takes it."""
        step(self, rows, max(len(rows), 1) * stage.world_size)

    def die_after_epoch_2(folder, identity, state):
        save(folder, identity, state)
        if len(json.loads(state["history"])[0]) == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    def note_sockets(self, rows, batch_size):
        step(self, rows, batch_size)
        ends = [end.ip for c in psutil.Process().net_connections() for end in (c.laddr, c.raddr) if end]
        (stage.dir / "addresses.json").write_text(json.dumps(ends))

    if fault == "unweighted":
        Fit.step = unweighted
    elif fault == "killed":
        checkpoint.save = die_after_epoch_2
    elif fault == "watched":
        Fit.step = note_sockets
    return sound_train(**{name: params[name] for name in params if name in sound_train.__kwdefaults__})

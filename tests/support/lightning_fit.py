"""A stage's code: Lightning trains for an epoch of 64 samples, and says what group it took itself to be in."""

import json
import os

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), 0

    def training_step(self, batch):
        self.seen += len(batch)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit():
    world, local = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = lightning.Trainer(
        accelerator="cpu", strategy="ddp", devices=local, num_nodes=world // local, max_epochs=1, **quiet
    )
    trainer.fit(model := Model(), torch.utils.data.DataLoader(torch.ones(64, 1), batch_size=8))
    found = {"rank": trainer.global_rank, "world": trainer.world_size, "seen": model.seen}
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    print(json.dumps(found | {"cores": cores, "secret": os.environ.get("TORCHELASTIC_RUN_ID")}))


if __name__ == "__main__":
    fit()

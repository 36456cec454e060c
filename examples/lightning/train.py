"""A small classifier in Lightning. Like most such scripts, it writes to lightning_logs/ in the working folder."""

import argparse

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset


def rings(count):
    """Is a point outside the unit circle? A fifth of the labels are guesses, so a model can overfit."""
    points = torch.randn(count, 2)
    labels = torch.where(torch.rand(count) < 0.2, torch.rand(count) < 0.5, points.norm(dim=1) > 1)
    return DataLoader(TensorDataset(points, labels.long()), batch_size=32 if count < 100 else count)


class Classifier(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr = lr
        self.net = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))

    def training_step(self, batch):
        loss = torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        scores = self.net(batch[0])
        self.log("val_loss", torch.nn.functional.cross_entropy(scores, batch[1]))
        self.log("val_acc", (scores.argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.lr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=1e-2)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    lightning.seed_everything(args.seed)
    trainer = lightning.Trainer(max_epochs=args.epochs, logger=CSVLogger("."), log_every_n_steps=1)
    trainer.fit(Classifier(args.lr), rings(64), rings(512))

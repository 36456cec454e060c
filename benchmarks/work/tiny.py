"""The tiny job: 20 SGD steps of a 16-32-4 MLP."""

import sys

import torch


def train(seed: int, lr: float = 0.1, momentum: float = 0) -> dict[str, float]:
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum)
    inputs, labels = torch.randn(64, 16), torch.randint(4, (64,))
    for _ in range(20):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
    return {"loss": loss.item()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(train(int(sys.argv[1])))

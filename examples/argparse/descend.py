"""Gradient descent on a quadratic bowl, with or without momentum."""

import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--curvatures", type=float, nargs="+", default=[1.0])
parser.add_argument("--momentum", action="store_true")
args = parser.parse_args()

position = [1.0] * len(args.curvatures)
velocity = [0.0] * len(args.curvatures)
for step in range(1, args.steps + 1):
    for index, curvature in enumerate(args.curvatures):
        velocity[index] = (0.5 * velocity[index] if args.momentum else 0) - args.lr * curvature * position[
            index
        ]
        position[index] += velocity[index]
    if step % 10 == 0:
        loss = sum(c * x * x for c, x in zip(args.curvatures, position, strict=True)) / 2
        print(f"step {step}: loss {loss:.6g}")

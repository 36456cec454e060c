"""Linear regression on features of very different scales, by SGD or Adam."""

import argparse
import math
import random

parser = argparse.ArgumentParser()
parser.add_argument("--optimizer", choices=["sgd", "adam"], default="sgd")
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

SCALES = [3 ** (1 - index / 2) for index in range(8)]
draw = random.Random(args.seed)


def example():
    x = [draw.gauss(0, scale) for scale in SCALES]
    return x, sum(value / scale for value, scale in zip(x, SCALES, strict=True)) + draw.gauss(0, 0.5)


def error_on(x, y):
    return sum(w * value for w, value in zip(weights, x, strict=True)) - y


validation = [example() for _ in range(500)]
weights, means, squares = ([0.0] * len(SCALES) for _ in range(3))
for step in range(1, 901):
    x, y = example()
    error = error_on(x, y)
    for index, value in enumerate(x):
        change = error * value
        if args.optimizer == "adam":
            means[index] += 0.1 * (change - means[index])
            squares[index] += 0.01 * (change * change - squares[index])
            change = means[index] / (1 - 0.9**step) / (math.sqrt(squares[index] / (1 - 0.99**step)) + 1e-8)
        weights[index] -= args.lr * change
    if step % 100 == 0:
        errors = [error_on(x, y) for x, y in validation]
        print(f"epoch {step // 100}: validation loss {sum(e * e for e in errors) / len(errors):.5g}")

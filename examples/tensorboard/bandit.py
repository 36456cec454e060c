"""An epsilon-greedy player of ten slot machines, which logs to TensorBoard."""

import argparse
import random

from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--epsilon", type=float, default=0.1)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--logdir", default="runs")
args = parser.parse_args()

random.seed(args.seed)
payouts = [arm / 10 for arm in range(10)]
estimates, pulls = [0.0] * 10, [0] * 10
with SummaryWriter(args.logdir) as writer:
    for step in range(args.steps):
        arm = random.randrange(10) if random.random() < args.epsilon else estimates.index(max(estimates))
        reward = random.gauss(payouts[arm], 0.3)
        pulls[arm] += 1
        estimates[arm] += (reward - estimates[arm]) / pulls[arm]
        writer.add_scalar("charts/reward", reward, step)
        writer.add_scalar("best_estimate", max(estimates), step)

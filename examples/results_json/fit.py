"""Fits a polynomial to points.csv by ridge regression, and writes results.json to the working folder."""

import argparse
import json

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("data")
parser.add_argument("--degree", type=int, default=3)
parser.add_argument("--ridge", type=float, default=0.0)
args = parser.parse_args()

x, y = np.loadtxt(args.data, delimiter=",", skiprows=1).T
powers = np.vander(x, args.degree + 1)
train, test = slice(0, None, 2), slice(1, None, 2)
gram = powers[train].T @ powers[train] + args.ridge * np.eye(args.degree + 1)
errors = powers @ np.linalg.solve(gram, powers[train].T @ y[train]) - y

with open("results.json", "w") as file:
    json.dump(
        {"train": {"mse": np.mean(errors[train] ** 2)}, "test": {"mse": np.mean(errors[test] ** 2)}}, file
    )

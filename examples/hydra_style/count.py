"""Counts the weights of an MLP that is configured by `key=value` overrides."""

import itertools
import json
import sys

config = {"model.inputs": 784, "model.hidden": [64], "model.bias": True}
for override in sys.argv[1:]:
    key, _, value = override.partition("=")
    if key not in config:
        sys.exit(f"unknown key {key}")
    config[key] = json.loads(value)

print("building the model")
sizes = [config["model.inputs"], *config["model.hidden"], 10]
weights = sum((fan_in + config["model.bias"]) * fan_out for fan_in, fan_out in itertools.pairwise(sizes))
print(json.dumps({"weights": weights}))

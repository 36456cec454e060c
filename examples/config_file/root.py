"""Newton's square root, with its settings in a YAML file: root.py CONFIG LOG."""

import json
import sys

import yaml

with open(sys.argv[1]) as file:
    config = yaml.safe_load(file)

guess, iteration = config["number"], 0
with open(sys.argv[2], "a") as log:
    while abs(guess * guess - config["number"]) > config["tolerance"]:
        guess, iteration = (guess + config["number"] / guess) / 2, iteration + 1
        print(json.dumps({"iteration": iteration, "root": guess}), file=log)

"""The names of our own files in an attempt's folder, and of the folder that frozen stages run in."""

PARAMS_FILE = "params.json"
ENVIRONMENT_FILE = "environment.json"  # the versions of a stage's own `python`
CONTEXT_FILE = ".context.json"  # what `sweeps.current()` reads
RETURN_FILE = ".returned.json"  # what a `call` returned or raised
FROZEN_FOLDER = "code/.frozen"  # in the results folder

"""The names of our own files in an attempt's folder, and of the folder that a reproduced run starts in."""

PARAMS_FILE = "params.json"
ENVIRONMENT_FILE = "environment.json"  # the versions of a stage's own `python`
CONTEXT_FILE = ".context.json"  # what `sweeps.current()` reads
PULSE_FILE = ".sweeps.pulse"  # see `pulse.py`
RETURN_FILE = ".returned.json"  # what a `call` returned or raised
CLAIMS_FOLDER = ".claims"  # in the results folder during a launch: see `writers.py`
COPY_FOLDER = "project"  # in the results folder of a run that is reproduced
REAL_PARAMS_FILE = ".real-params.json"  # beside `SWEEPS_PARAMS`, where that is kept out of the results folder

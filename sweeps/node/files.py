"""The names of our own files in an attempt's folder."""

PARAMS_FILE = "params.json"
CONTEXT_FILE = ".context.json"  # what `sweeps.current()` reads
RETURN_FILE = ".returned.json"  # what a `call` returned or raised

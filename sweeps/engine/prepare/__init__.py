"""From a spec and a results folder to the work that is left. `preparation.prepare` is the way in."""

"""From YAML to a checked spec, and from that to runs and their ids."""

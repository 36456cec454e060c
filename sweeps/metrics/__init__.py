"""From a stage's output to rows of metrics. Standard library only, since nodes run it."""

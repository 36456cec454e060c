"""Hooks that run inside a stage's own Python processes."""

"""Talks to Slurm, and keeps the record of a sweep that was submitted to it."""

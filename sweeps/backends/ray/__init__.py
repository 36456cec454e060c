"""Attempts as Ray tasks. The only code that imports Ray; `startup/start.py` is the way in."""

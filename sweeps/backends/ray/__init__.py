"""Attempts as Ray tasks. The only code that imports Ray; `start.py` is the way in."""

"""Follows results folders for the page, reading only what is new."""

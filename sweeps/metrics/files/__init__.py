"""Rows from the files that a stage writes: the key `read`."""

"""Rows from what a stage prints: the key `parse`."""

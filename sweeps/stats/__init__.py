"""Samples, intervals and comparisons, from tables that are already in memory. Reads and draws nothing."""

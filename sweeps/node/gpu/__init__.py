"""Measuring how an attempt uses its GPUs."""

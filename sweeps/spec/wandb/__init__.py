"""Weights & Biases sweep files, and stages that are written for its agent."""

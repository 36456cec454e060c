"""Clusters that grow and shrink with the work."""

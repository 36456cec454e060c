"""Copying files to and from nodes that do not share the launcher's disk."""

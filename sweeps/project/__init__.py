"""The user's code: which results it has made stale, its provenance, and what is shipped to nodes."""

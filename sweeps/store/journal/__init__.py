"""The journal: its kinds of line, its file, and the state that they add up to."""

"""The results folder: its journal, its layout, and the tables and manifest derived from the journal."""

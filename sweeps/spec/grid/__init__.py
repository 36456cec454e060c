"""The keys that decide which runs there are."""

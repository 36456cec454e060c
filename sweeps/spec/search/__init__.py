"""The keys `search` and `until_clear`, which add runs as a sweep goes."""

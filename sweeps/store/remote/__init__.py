"""A copy of a results folder in object storage: keeping it up to date, and bringing it back."""

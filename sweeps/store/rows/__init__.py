"""Reading the rows that attempts have logged."""

"""A cluster's nodes, and our agent on each."""

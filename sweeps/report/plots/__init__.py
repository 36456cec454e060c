"""The matplotlib figures, a module each. Importing one takes a second, so it is done at first use."""

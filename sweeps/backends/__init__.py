"""Where attempts run: as Ray tasks, or as processes of this machine."""

"""Starting an embedded Ray, or joining a cluster."""

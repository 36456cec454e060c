"""To and from other tools. Each needs its own library, which is optional."""

"""The event loop: it carries out the controller's orders, and brings it events, signals and requests."""

"""The controller: every decision of a launch. It is synchronous, and changes only through `Controller.handle`."""

"""The parts of the page. Each is a function from a `Selection` to the values of the template with its name."""

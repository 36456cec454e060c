"""One launch: a `Controller` that decides, and a `Shell` that does the waiting and the writing for it."""

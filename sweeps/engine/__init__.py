"""One launch: a `Controller` that decides, and an `EventLoop` that does the waiting and the writing for it."""

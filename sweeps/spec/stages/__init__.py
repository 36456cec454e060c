"""The key `stages`: what each run executes, and with which arguments."""

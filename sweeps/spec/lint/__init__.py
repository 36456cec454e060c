"""Checks of a valid spec against its programs, and for common slips."""

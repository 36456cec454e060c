from sweeps.engine.notices import preview

__all__ = ["preview"]

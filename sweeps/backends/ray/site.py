from sweeps.backends.ray.node import RayNode as Site

__all__ = ["Site"]

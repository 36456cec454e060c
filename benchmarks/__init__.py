"""Measurements, each a script. As a package, it is not hidden by the `benchmarks` that pyarrow 17 installs."""

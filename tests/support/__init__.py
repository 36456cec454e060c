"""What the tests and benchmarks share: a network with loopback only, Ray clusters, and launches."""

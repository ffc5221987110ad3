"""Real installations, hosts and services, and stand-ins for outside ones. Tests, benchmarks and scripts share them."""

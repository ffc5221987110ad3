"""Questions about the lab, from the Ask page, from `ailab ask` and through `ailab-router/investigate`."""

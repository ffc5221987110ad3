#!/usr/bin/env python
from ailab.cli import manage, start_quickly

if __name__ == "__main__":
    start_quickly()
    manage()

#!/usr/bin/env python
from ailab.cli import manage

if __name__ == "__main__":
    manage()

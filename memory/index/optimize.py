"""Builds the search graph of a copy of the shard: `python -m memory.index.optimize FOLDER`."""

import os
import sys

from qdrant_edge import EdgeShard

if __name__ == "__main__":
    os.nice(19)
    shard = EdgeShard.load(sys.argv[1])
    shard.optimize()
    shard.close()

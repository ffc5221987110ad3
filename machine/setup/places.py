"""Where an installation lives."""

import sys
from pathlib import Path

USER = "ailab"
HOME = Path("/var/lib/ailab")
CODE = Path("/opt/ailab")
RELEASES = Path("/opt/ailab-releases")
# In a release: a Python environment that has AI-LAB's own code and no other package. Root runs only that.
ROOTS = "root"
_ENVIRONMENT = Path(sys.prefix).resolve()
# The release that this code is part of. It is not yet CODE while scripts/install asks.
THIS_RELEASE = _ENVIRONMENT.parent if _ENVIRONMENT.name == ROOTS else _ENVIRONMENT
UNITS = Path("/etc/systemd/system")
BACKUPS = Path("/var/backups/ailab")
DEFINITIONS = Path("/etc/ailab/host.d")
SOCKET = Path("/run/ailab/helper.sock")

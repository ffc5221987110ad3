"""Where an installation lives."""

import sys
from pathlib import Path

USER = "ailab"
HOME = Path("/var/lib/ailab")
CODE = Path("/opt/ailab")
RELEASES = Path("/opt/ailab-releases")
# The release that this code is part of. It is not yet CODE while scripts/install asks.
THIS_RELEASE = Path(sys.prefix).resolve()
DEFINITIONS = Path("/etc/ailab/host.d")
SOCKET = Path("/run/ailab/helper.sock")

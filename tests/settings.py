"""The product's settings, in a throw-away state folder and with none of the developer's own."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("AILAB_") and not name.startswith("AILAB_TEST_")]:
    del os.environ[name]
os.environ["AILAB_HOME"] = home = tempfile.mkdtemp(prefix="ailab-test-home-")
os.environ["AILAB_DATABASE_URL"] = os.environ.get("AILAB_TEST_DATABASE_URL", "")
os.environ["AILAB_TIME_ZONE"] = "UTC"
atexit.register(shutil.rmtree, home, ignore_errors=True)

from ailab.settings import *  # noqa: E402, F403
from ailab.settings import SQLITE  # noqa: E402

# A file, because threads must see the same database, with its real locking.
SQLITE["TEST"] = {"NAME": f"{home}/test.sqlite3"}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

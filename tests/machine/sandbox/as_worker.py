"""Runs one pickled plan as a worker would, optionally after becoming an ordinary user."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

from machine.kernel import launcher
from machine.sandbox import seccomp
from machine.sandbox.execution import Execution

plan, accesses, confinement, uid, folder = pickle.load(sys.stdin.buffer)
if uid:
    # That user may be unable to read this Python, or this checkout.
    seccomp.library()
    sys.executable = plan.stages[0].program
    launcher.__file__ = shutil.copy(launcher.__file__, Path(folder))
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
execution = Execution(plan, accesses, confinement)
print(json.dumps([execution.run(), execution.output.read()[0], execution.errors.read()[0]]))

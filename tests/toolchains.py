import os
import shutil
import subprocess

import pytest


def require(what, *command):
    """Skips unless the command works. CI has installed everything, so there a skip would hide a fault."""
    if shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0:
        return
    stop = pytest.fail if os.environ.get("STEPWIRE_REQUIRE_TOOLCHAINS") == "1" else pytest.skip
    stop(f"This needs {what}. Run .ci/install-toolchains.")

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest

from tests.hub.machine import running_hub


@pytest.fixture(scope="session")
def asked_for(request):
    if not request.config.getoption("require_hub"):
        pytest.skip("it needs JupyterHub and adds Unix accounts: run make test-hub as root")


@pytest.fixture(scope="session")
def hub(asked_for):
    assert os.geteuid() == 0, "run make test-hub as root"
    for program in ("bwrap", "chromium"):
        assert shutil.which(program), f"{program} is not installed"
    assert importlib.util.find_spec("jupyterhub"), "run make test-hub, which installs JupyterHub"
    probe = subprocess.run(["runuser", "-u", "nobody", "--", sys.executable, "-c", ""], cwd="/")
    assert probe.returncode == 0, "others cannot run this Python: set HUB and HUB_PYTHON"
    with running_hub() as running:
        yield running

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from hypothesis import HealthCheck, settings

from opscope.core.errors import DeviceError
from opscope.devices.cuda import require_gpu

os.environ.setdefault("OPSCOPE_CACHE", "")  # tests leave no compiled kernels in the user's cache

# The same examples on every run, and no limit on time: speed belongs in the benchmarks.
settings.register_profile(
    "opscope",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("opscope")


def pytest_addoption(parser):
    parser.addoption("--dry-cupy", action="store_true", help="run the gpu tests with no GPU")
    parser.addoption("--require-torch", action="store_true", help="fail where PyTorch is missing")
    parser.addoption("--require-mpi", action="store_true", help="fail where MPI is missing")
    parser.addoption("--require-native", action="store_true", help="fail where llvmlite is missing")
    parser.addoption("--require-site", action="store_true", help="build the site, and visit it")
    parser.addoption("--whole-site", action="store_true", help="there, run every lesson and lab")
    parser.addoption("--require-hub", action="store_true", help="add accounts and run JupyterHub")


def set_up_devices(config):
    """Return what a process must call first. Only Linux can import it, so that is done late."""
    if not config.getoption("dry_cupy"):
        return None
    from tests.dry_cupy.device import install

    return install


def pytest_configure(config):
    if set_up := set_up_devices(config):
        set_up()


@pytest.fixture
def another_process(request):
    """A pool of one new process, which has the same devices as this one."""
    with ProcessPoolExecutor(1, get_context("spawn"), set_up_devices(request.config)) as pool:
        yield pool


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The point of these options is that their tests run, so there a skip is a failure."""
    report = yield
    options = ["dry_cupy", *(f"require_{x}" for x in ("torch", "mpi", "native", "site", "hub"))]
    if report.skipped and any(map(item.config.getoption, options)):
        report.outcome = "failed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A file that needs PyTorch or MPI is skipped whole, before it has any tests."""
    report = yield
    if report.skipped and any(map(collector.config.getoption, ["require_torch", "require_mpi"])):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not item.config.getoption("dry_cupy"):
        try:
            require_gpu(0)
        except DeviceError as error:
            pytest.skip(str(error).split(".")[0])


def pytest_ignore_collect(collection_path, config):
    """The GPU tests run where only NumPy, CuPy, Hypothesis and pytest are installed."""
    folders = ["cli", "dist", "hub", "labs", "notebooks", "site", "views"]
    folders += ["onnx_models", "torch_models"]
    needs_more = collection_path.name in folders or collection_path.match(
        "native/test_agreement.py"
    )
    return (needs_more and config.getoption("markexpr") == "gpu") or None

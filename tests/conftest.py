import gc
import os
import shutil
import tempfile

import pytest

# Tests compile afresh, and leave the user's cache alone. ONNX Runtime reports home by default.
os.environ["TENSORSCRIPT_CACHE_MB"] = "0"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A library's idle threads would spin on the cores of the other workers.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "10"

# The libraries have millions of objects, which each full collection would walk again.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _freezing_survivors():
    yield
    gc.collect()
    gc.freeze()


def pytest_configure(config):
    """The run's workers and child processes inherit one cache of kernels."""
    if not os.environ.get("TENSORSCRIPT_KERNEL_CACHE_DIR"):
        folder = os.environ["TENSORSCRIPT_KERNEL_CACHE_DIR"] = tempfile.mkdtemp(prefix="kernels")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))

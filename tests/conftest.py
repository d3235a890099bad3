import os
from contextlib import contextmanager
from pathlib import Path

import pytest

os.environ["THETAHAT_CACHE"] = str(Path(__file__).parent.parent / ".pytest_cache" / "kernels")

from thetahat.kernels import jit

jit.backend = "numpy"  # so that no test's path depends on the tests before it


@pytest.fixture
def compiled():
    @contextmanager
    def on_numba():
        jit.backend = "numba"
        try:
            yield
        finally:
            jit.backend = "numpy"

    return on_numba

"""The tests, in one folder for each level of cost."""

import os

import pytest

# Idle threads of OpenBLAS and OpenMP sleep at once. By default they spin, on a core that another
# test needs. The libraries read these as they load, so they are set before torch is imported.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

pytest.register_assert_rewrite("tests.support")

"""The tests, in one folder for each level of cost."""

import pytest

pytest.register_assert_rewrite("tests.support")

"""These tests are about what an edit computes in float. tests/fixes/test_fixed_point.py holds them to the bits."""

import pytest

from support.fixing import float_target


@pytest.fixture(autouse=True)
def _in_float():
    with float_target():
        yield

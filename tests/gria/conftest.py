import pytest

from tests.gria.portal import Portal


@pytest.fixture
def portal(site):
    """No daemon runs unless the test configures one."""
    return Portal(site).configure()

import pytest

from tests.field.puppet import Puppet


@pytest.fixture
def slurm(user):
    return Puppet(user)

import tempfile

import pytest

from tests.stored.states import user_below


@pytest.fixture
def user():
    with tempfile.TemporaryDirectory() as directory:  # pytest's own can be longer than ROOT
        user = user_below(directory)
        yield user
        user("daemon", "stop", code=None)

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def soup(*pieces, most=12):
    """Text made of a format's own pieces, which gets much further into a parser than random characters do."""
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)

import pytest

from tests.odc.reader import read_reply, read_ssh_file


def test_a_block_without_agents_starts_nothing():
    assert read_reply(b"<rms>slurm</rms><slots>8</slots>") == []
    assert read_reply(b"<rms>slurm</rms><agents>2</agents>") == [{"rms": "slurm", "agents": 2, "slots": 0}]


@pytest.mark.parametrize(
    "reply",
    [
        b"<rms>slurm</rms><nodes>1</nodes>",
        b"<rms> slurm</rms>",
        b"<submit><rms>slurm</rms></submit><slots>1</slots>",
        b"<rms>localhost</rms><agents>2</agents>",
        b"<rms>slurm</rms><configFile>/no/such/file</configFile>",
    ],
)
def test_the_reader_refuses_what_odc_or_dds_would(reply):
    with pytest.raises(AssertionError):
        read_reply(reply)


def test_the_reader_refuses_a_repeated_worker():
    with pytest.raises(AssertionError, match="unique"):
        read_ssh_file("w, a, , /tmp, 1\nw, b, , /tmp, 1\n")

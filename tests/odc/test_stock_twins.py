import json
import os
import subprocess

import pytest

from orchestrator import __version__
from tests.odc.reader import read_reply

SLURM = "orch-rp-epn-slurm"
ZONES = ("--zones", "online:8:/c.cfg:/e.sh", "calib:2::")
ONLINE = (
    b"<submit><rms>slurm</rms><configFile>/c.cfg</configFile><envFile>/e.sh</envFile>"
    b"<agents>10</agents><zone>online</zone><slots>8</slots></submit>\n"
)
CALIB = b"<submit><rms>slurm</rms><agents>0</agents><zone>calib</zone><slots>2</slots></submit>\n"


@pytest.mark.parametrize("res", [b"<rms>localhost</rms><agents>1</agents>", b"", b"-x=&\r\n", b"\xff\xc3\xa9"])
def test_same_prints_its_input_and_no_more(plugins, res):
    assert plugins.output("orch-rp-same", "--res", res, "--id", "p") == res


@pytest.mark.parametrize(
    "arguments",
    [
        ZONES,
        ("--zones", "online:08:/c.cfg:/e.sh", "--zones=calib:2::", "online:1::"),
        ("--logdir", "/x", "--severity=dbg", "--infologger", "--zon", *ZONES[1:]),
    ],
)
def test_epn_slurm_prints_the_stock_bytes(plugins, arguments):
    res = '[ {"zone":"online","n":"10"}, {"zone":"calib"}, {"n":10.0,"zone":"online"} ]'
    assert plugins.output(SLURM, *arguments, "--res", res, "--id", "p") == ONLINE + CALIB + ONLINE


def test_epn_slurm_escapes_values(plugins):
    zone, path = "é</zone><agents>9", plugins.root / "a&b <c>.cfg"
    path.touch()
    out = plugins.output(SLURM, "--zones", f"{zone}:4:{path}:", "--res", json.dumps({"zone": zone, "n": 3}))
    assert read_reply(out, [zone]) == [{"rms": "slurm", "configFile": str(path), "agents": 3, "zone": zone, "slots": 4}]


@pytest.mark.parametrize(
    ("res", "cause"),
    [
        ('{"zone":"online",}', "not valid JSON"),
        ("", "not valid JSON"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ("[]", "empty"),
        ("[[]]", "must be an object"),
        ('{"n":1}', "must name a zone"),
        ('[{"zone":"online"},{"zone":"onlin"}]', "unknown zone 'onlin'. Did you mean 'online'?"),
        ('{"zone":"online","N":1}', "unknown key 'N'"),
        ('{"zone":"online","zone":"calib"}', "given twice"),
        *((f'{{"zone":"online","n":{n}}}', "whole number") for n in ("-1", '"ten"', "1.5", "true", "null", 2**31)),
    ],
)
def test_a_bad_request_is_refused(plugins, res, cause):
    assert cause in plugins.refusal(SLURM, *ZONES, "--res", res)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--zones", "online:8:/c.cfg"), "name:slots:configFile:envFile"),
        (("--zones", "online:x::"), "slots for zone 'online'"),
        (("--zones", "online:1:/a\x01:"), "XML forbids"),
        (("--zoens", "x"), "Did you mean '--zones'?"),
        (("--i", "x"), "--id or --infologger"),
        (("--res", "x"), "twice"),
        (("--id",), "needs a value"),
        (("stray",), "belongs to no option"),
    ],
)
def test_a_bad_command_line_is_refused(plugins, arguments, cause):
    assert cause in plugins.refusal(SLURM, "--res", '{"zone":"online"}', *arguments)


@pytest.mark.parametrize("name", ["orch-rp", "orch-rp-same", "orch-rp-epn", SLURM])
def test_help_and_version(plugins, name):
    assert b"--res" in plugins.output(name, "--help")
    assert plugins.output(name, "-v") == f"{__version__}\n".encode()


def test_a_long_reply_reaches_a_reader_that_stops_when_the_plugin_exits(plugins):
    res = json.dumps([{"zone": "online", "n": 10}] * 1000)
    received = b""
    with plugins.start(SLURM, *ZONES, "--res", res) as process:
        while process.poll() is None:
            received += os.read(process.stdout.fileno(), 64)
    assert received == ONLINE * 1000


def test_a_reader_that_waits_for_the_exit_gets_the_reply_too(plugins):
    with plugins.start("orch-rp-same", "--res", "x" * 5000) as process:
        assert process.wait() == 0
        assert process.stdout.read() == b"x" * 5000


def test_each_call_is_one_event(plugins):
    plugins.output("orch-rp-same", "--res", "r", "--id", "a\nb")
    plugins.refusal(SLURM, "--res", '{"zone":"z"}', "--id", "c")
    good, bad = plugins.events()
    assert (good["event"], good["level"], good["partition"], good["res"]) == ("odc.call", "info", "a\nb", "r")
    assert (bad["plugin"], bad["level"]) == (SLURM, "error")
    assert "unknown zone" in bad["error"]


def test_a_stock_twin_needs_neither_a_home_nor_stdin(plugins):
    plugins.env["ORCH_HOME"] = str(plugins.config / "below a file")
    with plugins.start("orch-rp-same", "--res", "r", preexec_fn=lambda: os.close(0), stderr=subprocess.STDOUT) as call:
        assert (call.communicate()[0], call.returncode) == (b"r", 0)

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core.errors import OrchError
from orchestrator.core.profile import Profile
from orchestrator.core.resources import Resources
from orchestrator.inputs.constraints import parse_constraints, workspace_constraints
from orchestrator.inputs.profile_mapping import with_profile
from tests.inputs.fuzzing import seeded, soup

JSDL = """<?xml version="1.0" encoding="UTF-8"?>
<j:JobDefinition xmlns:j="http://schemas.ggf.org/jsdl/2005/11/jsdl"
    xmlns:p="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix">
  <j:JobDescription>
    <j:JobIdentification><j:JobProject>theirs</j:JobProject></j:JobIdentification>
    <j:Application><p:POSIXApplication>
      <p:Executable>/bin/sim</p:Executable>
      <p:WallTimeLimit>60</p:WallTimeLimit>
      <p:FileSizeLimit>1048577</p:FileSizeLimit>
    </p:POSIXApplication></j:Application>
    <j:Resources>
      <j:CPUArchitecture><j:CPUArchitectureName>x86_64</j:CPUArchitectureName></j:CPUArchitecture>
      <j:IndividualCPUSpeed><j:LowerBoundedRange>2.4E9</j:LowerBoundedRange></j:IndividualCPUSpeed>
      <j:IndividualPhysicalMemory>
        <j:Range><j:LowerBound>0</j:LowerBound><j:UpperBound>2147483648.0</j:UpperBound></j:Range>
      </j:IndividualPhysicalMemory>
      <j:TotalCPUCount><j:UpperBoundedRange exclusiveBound="true">5</j:UpperBoundedRange></j:TotalCPUCount>
    </j:Resources>
    <j:DataStaging><j:FileName>in/a.dat</j:FileName><j:Source/></j:DataStaging>
    <j:DataStaging><j:FileName>out.dat</j:FileName><j:Target/></j:DataStaging>
  </j:JobDescription>
</j:JobDefinition>"""


def flat(pairs):
    elements = (f"<{name}>{value}</{name}>" for name, value in (pair.split("=") for pair in pairs.split()))
    return f"<Resources>{''.join(elements)}</Resources>"


@pytest.fixture
def submit(tmp_path):
    def read(xml, grant=""):
        (tmp_path / "resources.xml").write_bytes(xml if isinstance(xml, bytes) else xml.encode())
        return workspace_constraints(str(tmp_path), parse_constraints(grant.split()))

    return read


def test_the_providers_pairs():
    pairs = (
        "wallclocktime=90 PhysicalMemory=2G DiskSpace=10 CPUSpeed=2.4GHz TotalCPUCount=5 IndividualCPUCount=2 QOS=hi"
    )
    assert parse_constraints(pairs.split()) == Resources(
        time_s=90, memory_mib=2048, disk_mib=10, cpu_mhz=2400, cpus=2, nodes=3, tasks_per_node=1, qos="hi"
    )
    assert parse_constraints(["TotalCPUCount=5"]) == Resources(tasks=5)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["WallClock=1"], "Did you mean 'WallClockTime'"),
        (["DiskSpace"], "Name=value"),
        (["DiskSpace=lots"], "DiskSpace: 'lots'"),
        (["DiskSpace=1", "diskspace=2"], "twice"),
        (["Queue=a --qos=b"], "not a name"),
    ],
)
def test_a_bad_pair_is_named(pairs, message):
    with pytest.raises(OrchError, match=message):
        parse_constraints(pairs)


def test_without_a_file_the_grant_stands(tmp_path):
    assert workspace_constraints(str(tmp_path), Resources(time_s=5)) == (Resources(time_s=5), [])


def test_jsdl(submit, tmp_path):
    assert submit(JSDL) == (
        Resources(time_s=60, file_size_mib=2, architecture="x86_64", cpu_mhz=2400, memory_mib=2048, tasks=4),
        [str(tmp_path / "in/a.dat")],
    )


@pytest.mark.parametrize(
    "xml",
    [
        flat("PhysicalMemory=2048"),
        flat("PhysicalMemory=2G").encode("utf-16"),
        '\r\n<?xml version="1.0"?><resources xmlns="urn:x"><physicalmemory>\r\n 2 GB </physicalmemory></resources>',
        "\ufeff<!DOCTYPE Resources><Resources><PhysicalMemory>20<!-- MiB -->48</PhysicalMemory></Resources>",
        "<Resources><IndividualPhysicalMemory><Exact>2147483648</Exact></IndividualPhysicalMemory></Resources>",
    ],
)
def test_files_as_people_save_them(submit, xml):
    assert submit(xml)[0] == Resources(memory_mib=2048)


@pytest.mark.parametrize(
    ("grant", "asked", "result"),
    [
        ("WallClockTime=60 DiskSpace=9", "WallClockTime=1h DiskSpace=5", "WallClockTime=60 DiskSpace=5"),
        ("Queue=q PhysicalMemory=1G", "PhysicalMemory=2G", "Queue=q PhysicalMemory=1G"),
        ("CPUSpeed=2000", "CPUSpeed=3000", "CPUSpeed=3000"),
        ("TotalCPUCount=4", "IndividualCPUCount=64", "TotalCPUCount=4 IndividualCPUCount=4"),
        ("TotalCPUCount=10", "IndividualCPUCount=4", "TotalCPUCount=8 IndividualCPUCount=4"),
        ("IndividualCPUCount=4", "TotalCPUCount=100", "TotalCPUCount=4 IndividualCPUCount=4"),
        ("IndividualCPUCount=4", "TotalCPUCount=2", "TotalCPUCount=2 IndividualCPUCount=2"),
        ("TotalCPUCount=16 IndividualCPUCount=8", "IndividualCPUCount=1", "TotalCPUCount=2 IndividualCPUCount=1"),
    ],
)
def test_the_client_tightens(submit, grant, asked, result):
    assert submit(flat(asked), grant)[0] == parse_constraints(result.split())


counts = st.dictionaries(st.sampled_from(["IndividualCPUCount", "TotalCPUCount"]), st.integers(1, 20), min_size=1).map(
    lambda amounts: " ".join(f"{name}={count}" for name, count in amounts.items())
)


@seeded
@given(grant=counts, asked=counts)
def test_the_client_never_gains_cpus_or_nodes(submit, grant, asked):
    granted, got = parse_constraints(grant.split()), submit(flat(asked), grant)[0]
    assert 0 < got.process_count * (got.cpus or 1) <= granted.process_count * (granted.cpus or 1)
    if granted.cpus:
        assert got.cpus_per_node <= granted.cpus_per_node
        assert got.node_count <= granted.node_count


def staging(name):
    return f"<Resources><DataStaging><FileName>{name}</FileName></DataStaging></Resources>"


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (flat("Queue=fast"), "service provider"),
        (flat("Directive=x"), "'Directive' is not a constraint"),
        (flat("CPUArchitecture=x86&#10;#SBATCH"), "not a name"),
        (flat("CPUArchitecture=x86,h_rt"), "not a name"),
        (flat("CPUArchitecture=-q"), "not a name"),
        (flat("CPUArchitecture=sparc"), "grants only 'arm'"),
        (flat("WallClockTime=0"), "more than zero"),
        (flat("DiskSpace=1 DiskSpace=2"), "twice"),
        ('<Resources><DiskSpace unit="GB">2</DiskSpace></Resources>', "attribute unit"),
        ('<Resources DiskSpace="2"/>', "must be elements"),
        ("<Resources>DiskSpace=2</Resources>", "where elements belong"),
        ("", "empty"),
        ("<Job/>", "outermost"),
        ("<Resources><DiskSpace>", "well-formed"),
        ('<!DOCTYPE Resources [<!ENTITY e "1">]>' + flat("DiskSpace=&e;"), "entities"),
        (JSDL.replace("WallTimeLimit", "StackSizeLimit"), "line 8.*StackSizeLimit"),
        ("\ufeff\n\n" + JSDL.replace("WallTimeLimit", "StackSizeLimit"), "line 10.*StackSizeLimit"),
        ("\n\n" + flat("DiskSpace=lots"), "line 3, DiskSpace"),
        (staging("../x"), "out of the workspace"),
        (staging("/x"), "out of the workspace"),
        (staging("link/x"), "out of the workspace"),
        pytest.param("<Resources>" * 1000 + "</Resources>" * 1000, "depth", id="deep"),
        pytest.param(" " * 2**20 + "<Resources/>", "limit of 1 MiB", id="large"),
    ],
)
def test_a_bad_file_is_named(submit, tmp_path, xml, message):
    (tmp_path / "link").symlink_to("..")
    with pytest.raises(OrchError, match=message):
        submit(xml, "CPUArchitecture=arm")


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("other.xml", path)])
def test_only_a_regular_file_is_read(tmp_path, make):
    (tmp_path / "other.xml").write_text("<Resources/>")
    make(tmp_path / "resources.xml")
    with pytest.raises(OrchError, match="regular file"):
        workspace_constraints(str(tmp_path), Resources())


TAGS = [
    "Resources", "WallClockTime", "CPUArchitecture", "CPUArchitectureName", "CPUSpeed", "Exact", "Range", "LowerBound",
    "MemoryLimit", "Application", "DataStaging", "FileName", "Queue",
]  # fmt: skip
elements = st.recursive(
    soup("0", "7", "E99", ".", "-", " ", "x", "\n", "/", "G", most=3),
    lambda inner: st.lists(st.builds("<{0}>{1}</{0}>".format, st.sampled_from(TAGS), inner), max_size=2).map("".join),
    max_leaves=4,
)


@seeded
@given(root=st.sampled_from(["Resources", "JobDefinition"]), body=elements)
def test_any_document_stays_within_the_grant_or_is_refused(submit, tmp_path, root, body):
    try:
        got, inputs = submit(f"<{root}>{body}</{root}>", "WallClockTime=60 Queue=q")
    except OrchError:
        return
    assert (got.queue, got.directives) == ("q", ())
    assert 0 < got.time_s <= 60
    assert re.fullmatch(r"\w[\w.+-]*", got.architecture or "none")
    assert all(path.startswith(str(tmp_path)) for path in inputs)


def profile(**settings):
    return Profile(name="site", type="slurm", **settings)


def test_the_profile_fills_in_and_maps():
    mapping = {"cpuspeed": "-C mhz{value}", "PhysicalMemory": "-l m={value}M", "DiskSpace": "-l d={value}"}
    site = profile(queue="q", account="a", directives=("-p",), omit=("qos",), constraints=mapping)
    got, mapped = with_profile(Resources(queue="mine", cpu_mhz=2400, memory_mib=5, directives=("-u",)), site)
    assert (got.queue, got.account, mapped) == ("mine", "a", {"cpu-speed", "mem"})
    assert got.directives == ("-p", "-C mhz2400", "-l m=5M", "-u")
    assert set(got.omit) == {"qos", "cpu-speed", "mem"}


def test_the_users_omit_covers_a_mapped_directive():
    got, mapped = with_profile(Resources(disk_mib=1, omit=("disk",)), profile(constraints={"DiskSpace": "-d {value}"}))
    assert (got.directives, mapped) == ((), set())


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"CPUSped": "{value}"}, "Did you mean"),
        ({"CPUSpeed": "-C {val}"}, "has no"),
        ({"CPUSpeed": "--constraint={value}", "CPUArchitecture": "--constraint={value}"}, "only one"),
    ],
)
def test_a_bad_mapping_is_named(mapping, message):
    with pytest.raises(OrchError, match=f"backends.site.constraints: .*{message}"):
        with_profile(Resources(cpu_mhz=1, architecture="arm"), profile(constraints=mapping))

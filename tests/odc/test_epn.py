"""orch-rp-epn against a real gRPC server, whose messages protoc makes from the shipped .proto."""

import importlib.util
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import grpc
import pytest
from grpc_tools import protoc

from tests.odc.reader import Worker, hosts_of, read_reply

EPN = "orch-rp-epn"
TWO_ZONES = '[{"zone":"online","n":"2"},{"zone":"calib"}]'


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("proto")
    assert protoc.main(["protoc", f"-I{files('orchestrator.odc')}", f"--python_out={directory}", "epnc.proto"]) == 0
    spec = importlib.util.spec_from_file_location("epnc_pb2", directory / "epnc_pb2.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Epnc:
    def __init__(self, messages):
        self.messages = messages
        self.zones = {"online": ["epn1", "epn2", "epn3"], "calib": ["cal1"]}
        self.owners = {}
        self.replies = {}  # a zone or method -> fields that replace its reply
        self.hanging = set()  # zones and methods
        self.reached = threading.Event()
        self.resume = threading.Event()
        self.received = []

    def AllocateNodes(self, request):
        free = [node for node in self.zones[request.partition.zone] if node not in self.owners]
        if len(free) < request.node_count:
            return {"status": 5}
        nodes = free[: request.node_count]
        self.owners |= dict.fromkeys(nodes, request.partition.id)
        return {"status": 1, "nodes": nodes, "partition": request.partition}

    def ReleaseNode(self, request):
        if self.owners.get(request.node) != request.partition_id:
            return {"status": 4}
        del self.owners[request.node]
        return {"status": 1}

    def ReleasePartition(self, request):
        known = request.partition_id in self.owners.values()
        self.owners = {node: owner for node, owner in self.owners.items() if owner != request.partition_id}
        return {"status": 1 if known else 3}

    def handler(self, method):
        def handle(data, _context):
            self.received.append(data)
            request = getattr(self.messages, method.input_type.name).FromString(data)
            key = request.partition.zone if method.name == "AllocateNodes" else method.name
            if key in self.hanging:
                self.reached.set()
                self.resume.wait()
            fields = self.replies.get(key) or getattr(self, method.name)(request)
            return getattr(self.messages, method.output_type.name)(**fields).SerializeToString()

        return grpc.unary_unary_rpc_method_handler(handle)


@pytest.fixture
def epnc(messages):
    epnc = Epnc(messages)
    handlers = {m.name: epnc.handler(m) for m in messages.DESCRIPTOR.services_by_name["EPNController"].methods}
    with ThreadPoolExecutor(4) as threads:
        server = grpc.server(threads, [grpc.method_handlers_generic_handler("epnc.EPNController", handlers)])
        epnc.call = (EPN, "--host", f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", "--id", "p")
        server.start()
        yield epnc
        epnc.resume.set()
        server.stop(None).wait()


def test_defaults_and_the_bytes_on_the_wire(plugins, epnc):
    [block] = read_reply(plugins.output(*epnc.call))
    assert block["workers"] == [Worker("wn_online_epn1", "epn1", "", "/tmp/wn_dds", 1)]
    assert epnc.received == [b"\x0a\x0b" + b"\x0a\x06online" + b"\x12\x01p" + b"\x10\x01"]


def test_zones_become_blocks_whose_files_go_at_release(plugins, epnc):
    ssh = r'-oCiphers=a,b -oX="y\z"'
    options = ("--slots", "4", "--wrkdir", "/w,x", "--sshopt", ssh, "--bash", "cd /\n. env", "--infologger")
    online, calib = read_reply(plugins.output(*epnc.call, *options, "--res", TWO_ZONES), ["online", "calib"])
    assert hosts_of([online]) == ["epn1", "epn2"]
    assert calib["workers"] == [Worker("wn_calib_cal1", "cal1", ssh, "/w,x", 4)]
    assert calib["prologue"] == ["cd /", ". env"]
    assert Path(calib["configFile"]).stat().st_mode & 0o077 == 0
    assert plugins.events()[0]["hosts"] == ["epn1", "epn2", "cal1"]

    assert plugins.output(*epnc.call, "--release", "--res", TWO_ZONES) == b""
    assert (epnc.owners, plugins.reply_files()) == ({}, [])
    assert "unknown partition" in plugins.refusal(*epnc.call, "--release")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"status": 0}, "no status (0)"),
        ({"status": 2}, "unknown zone (2)"),
        ({"status": 3}, "unknown partition (3)"),
        ({"status": 4}, "unknown node (4)"),
        ({"status": 5}, "no nodes available (5)"),
        ({"status": 100}, "error (100)"),
        ({"status": 77}, "(77)"),
        ({"status": 1}, "too few nodes"),
        ({"status": 1, "nodes": ["a, b\n$(id)"]}, "is not a host name"),
    ],
)
def test_a_later_failure_gives_back_this_calls_nodes_alone(plugins, epnc, reply, cause):
    epnc.owners["epn1"] = "p"
    epnc.replies["calib"] = reply
    assert cause in plugins.refusal(*epnc.call, "--res", TWO_ZONES)
    assert (epnc.owners, plugins.reply_files()) == ({"epn1": "p"}, [])


def test_a_server_that_hangs_is_given_up_on(plugins, epnc):
    epnc.hanging.add("calib")
    # Long enough for a busy machine to load gRPC, and to give the nodes back in the share that is kept for it.
    message = plugins.refusal(*epnc.call, "--res", TWO_ZONES, "--timeout", "10s")
    assert "time ran out" in message
    assert "--release" in message
    assert epnc.reached.is_set()
    assert epnc.owners == {}


def test_a_server_that_is_down_is_named(plugins):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"epnc at {address} did not answer AllocateNodes: UNAVAILABLE" in plugins.refusal(EPN, "--host", address)


def test_nodes_that_cannot_be_given_back_are_named(plugins, epnc):
    epnc.replies = {"calib": {"status": 5}, "ReleaseNode": {"status": 100}}
    assert "may still hold epn1, epn2" in plugins.refusal(*epnc.call, "--res", TWO_ZONES)


def test_a_failed_release_keeps_the_files(plugins, epnc):
    out = plugins.output(*epnc.call)
    epnc.replies["ReleasePartition"] = {"status": 100}
    assert "error (100)" in plugins.refusal(*epnc.call, "--release")
    assert hosts_of(read_reply(out)) == ["epn1"]


def test_a_reply_that_nobody_reads_gives_the_nodes_back(plugins, epnc):
    epnc.hanging.add("calib")
    with plugins.start(*epnc.call, "--res", TWO_ZONES) as process:
        assert epnc.reached.wait(60)
        process.stdout.close()
        epnc.resume.set()
        assert process.wait() != 0
    assert (epnc.owners, plugins.reply_files()) == ({}, [])


@pytest.mark.parametrize(
    "arguments",
    [
        ("--res", '[{"n":1},{"n":-1}]'),
        ("--res", json.dumps({"zone": "a\nb"})),
        ("--bash", "@bash_end@"),
        ("--wrkdir", "/a\nb"),
    ],
)
def test_bad_input_never_reaches_the_service(plugins, epnc, arguments):
    plugins.refusal(*epnc.call, *arguments)
    assert epnc.received == []


def test_missing_grpc_says_how_to_install_it(plugins, epnc):
    (plugins.root / "sitecustomize.py").write_text("import sys; sys.modules['grpc'] = None")
    plugins.env["PYTHONPATH"] = str(plugins.root)
    assert "pip install 'orch-hpc[epn]'" in plugins.refusal(*epnc.call)
    assert b"--sshopt" in plugins.output(EPN, "--help")

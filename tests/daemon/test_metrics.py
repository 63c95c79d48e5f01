"""Prometheus metrics."""

import http.client
import re
import socket
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.daemon.doors import OK, PATIENCE, ROOT, gated
from tests.user import until


def samples(text):
    return {
        (sample.name, *(value for key, value in sample.labels.items() if key != "backend")): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def scrape(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    connection.request("GET", "/metrics")
    with connection.getresponse() as response:
        return response.read().decode()


def test_the_port_and_the_file_count_each_task_once_and_match_the_page(user, api):
    file, plain = user.cwd / "orch.prom", user.config.read_text()
    user.ends(api.submit(["true"]))
    user("daemon", "stop")
    user.add_config(f'[daemon]\nmetrics_port = 0\nmetrics_file = "{file}"')
    running = api.submit(gated(), name="secret")
    api.submit(["true"], array=range(4), after=running)
    user.ends(api.submit(["test", "{index}", "=", "0"], array=range(3)))
    [listening] = user.log("metrics.listening")
    port = listening["port"]
    expected = {
        ("orch_tasks", "running"): 1,
        ("orch_tasks", "waiting"): 4,
        ("orch_state_changes_total", "succeeded"): 1,
        ("orch_failures_total", "exit"): 2,
        ("orch_queue_seconds_count",): 4,
        ("orch_run_seconds_count",): 3,
        ("orch_backend_up",): 1,
    }
    until(lambda: samples(scrape(port)).items() >= expected.items())
    until(lambda: file.exists() and samples(file.read_text()).items() >= expected.items())
    text = scrape(port)
    assert "secret" not in text
    documented = re.findall(r"(?m)^\| `(orch_\w+)`", (ROOT / "docs" / "daemon.md").read_text())
    assert set(re.findall(r"# TYPE (orch_\w+)", text)) == set(documented)
    with open("/proc/net/tcp") as table:
        assert f" 0100007F:{port:04X} 00000000:0000 0A " in table.read()
    user.config.write_text(f'{plain}[daemon]\nmetrics_file = "{file}"')
    user("daemon", "reload")
    until(lambda: user.log("config.reloaded"))
    with pytest.raises(ConnectionRefusedError):
        scrape(port)
    user.open()
    user.ends(int(running.id) + 1)
    user("daemon", "stop")
    last = samples(file.read_text())
    assert (last["orch_tasks", "running"], last["orch_event_seq",]) == (0, user.status()["seq"])


def test_they_cost_nothing_until_asked_for_and_their_trouble_stops_no_job(user, api):
    imports = user.start(
        "daemon", "run", "--once", env={"PYTHONPROFILEIMPORTTIME": "1"}, stderr=subprocess.PIPE
    ).communicate()[1]
    assert "trio" in imports
    assert "prometheus" not in imports
    user("daemon", "start")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        user.add_config(f'[daemon]\nmetrics_port = {taken.getsockname()[1]}\nmetrics_file = "{user.cwd}/no/orch.prom"')
        user("daemon", "reload")
        until(lambda: len(user.log("metrics.unavailable")) == 2)
    assert user.ends(api.submit(["true"])) == [OK]

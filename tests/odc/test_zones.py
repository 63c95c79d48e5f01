from pathlib import Path

import pytest

from tests.odc.reader import Worker, hosts_of, read_reply

EXAMPLE = Path(__file__).parents[2] / "config/odc.toml"


def config_lines(block):
    return Path(block["configFile"]).read_text().splitlines()


def test_a_slurm_zone_takes_its_directives_from_the_profile(plugins):
    plugins.config.write_text("""
        [backends.cluster]
        type = "slurm"
        queue = "main"
        account = "alice"
        directives = ["--exclusive"]
        prologue = ["module load dds"]
        [zones.online]
        rms = "Slurm"
        backend = "cluster"
        slots = 8
        queue = "fast"
        time = "90m"
        mem = "2G"
        gpus = "mi50:8"
        prologue = "export A=1"
        [zones.calib]
        rms = "slurm"
    """)
    out = plugins.output("orch-rp", "--res", '[ {"zone":"online","n":"10"}, {"zone":"calib"} ]', "--id", "p")
    [block] = read_reply(out, ["online", "calib"])
    assert (block["rms"], block["zone"], block["agents"], block["slots"]) == ("slurm", "online", 10, 8)
    options = ("time=01:30:00", "mem=2048M", "gres=gpu:mi50:8", "partition=fast", "account=alice", "no-requeue")
    assert config_lines(block) == [*(f"#SBATCH --{option}" for option in (*options, "exclusive")), "module load dds"]
    assert Path(block["envFile"]).read_text() == "export A=1\n"


@pytest.mark.parametrize(
    ("rms", "backend", "cpus"),
    [("pbs", "pbs", "ncpus=4"), ("pbs", "torque", "ppn=4"), ("lsf", "lsf", "-n 4")],
)
def test_pbs_and_lsf_zones_ask_a_cpu_for_each_slot(plugins, rms, backend, cpus):
    plugins.config.write_text(f'zones.z = {{ rms = "{rms}", backend = "{backend}", slots = 4, queue = "long" }}')
    [block] = plugins.ask("p", {"zone": "z", "n": 3})
    assert (block["rms"], block["agents"]) == (rms, 3)
    assert f"{'#BSUB' if rms == 'lsf' else '#PBS'} -q long" in config_lines(block)
    assert any(cpus in line for line in config_lines(block))


def test_localhost_gets_a_block_for_each_agent(plugins):
    plugins.config.write_text(f'zones.here = {{ rms = "localhost", slots = 2, env_file = "{plugins.config}" }}')
    block = {"rms": "localhost", "zone": "here", "agents": 1, "slots": 2, "envFile": str(plugins.config)}
    assert plugins.ask("p", {"zone": "here", "n": 3}) == [block] * 3
    assert "limit" in plugins.refusal("orch-rp", "--res", '{"zone":"here","n":2000000000}', "--id", "p")


def test_an_ssh_zones_settings_reach_its_file(plugins):
    plugins.config.write_text("""
        [zones.z]
        rms = "ssh"
        hosts = "dds@epn[09-10,15].lab"
        slots = 4
        default_n = 2
        ssh_options = ["-o", "Ciphers=a,b"]
        work_dir = "~/dds"
        prologue = ["cd /", ". env"]
    """)
    [block] = plugins.ask("p", {"zone": "z"})
    addresses = ["dds@epn09.lab", "dds@epn10.lab"]
    assert block["workers"] == [Worker(f"wn_z_{a}", a, "-o Ciphers=a,b", "~/dds", 4) for a in addresses]
    assert block["prologue"] == ["cd /", ". env"]


def test_a_request_may_come_from_a_windows_file(plugins):
    plugins.config.write_text('zones.z = { rms = "localhost" }')
    out = plugins.output("orch-rp", "--res", '\ufeff{\r\n  "zone": "z"\r\n}\r'.encode(), "--id", "p")
    assert len(read_reply(out, ["z"])) == 1


def test_text_keeps_its_bytes_in_any_locale(plugins):
    plugins.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    plugins.config.write_bytes('zones."é" = { rms = "localhost", prologue = "cd /дом" }'.encode())
    [block] = read_reply(plugins.output("orch-rp", "--res", '{"zone":"é"}'.encode(), "--id", "é".encode()), ["é"])
    assert Path(block["envFile"]).read_bytes() == "cd /дом\n".encode()


def test_a_name_stands_for_a_request(plugins):
    plugins.config.write_text("""
        zones.z = { rms = "ssh", hosts = ["h[1-9]"] }
        [resources]
        config1 = { zone = "z", n = 2 }
        config2 = [{ zone = "z" }, { zone = "z", n = 2 }]
        pasted = '{"zone":"z","n":"4"}'
        broken = { zone = "z", n = -1 }
    """)
    for name, count in (("config1", 2), ("config2", 3), ("pasted", 4)):
        assert len(hosts_of(read_reply(plugins.output("orch-rp", "--res", name, "--id", name)))) == count
    assert "Did you mean 'pasted'?" in plugins.refusal("orch-rp", "--res", "paste", "--id", "p")
    assert "resources.broken" in plugins.refusal("orch-rp", "--res", "broken", "--id", "p")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('rms = "sge"', "rms must be one of"),
        ('rms = "ssh", host = ["a"]', "Did you mean 'hosts'?"),
        ('rms = "ssh", hosts = ["a"], slots = 0', "slots"),
        ('rms = "ssh", hosts = ["a"], lease_time = 5', "no unit"),
        ('rms = "ssh", hosts = ["a", "b, c\\n@bash_begin@"]', "not a host name"),
        ('rms = "ssh", hosts = ["a"], lease_time = "99999999999w"', "limit"),
        ('rms = "ssh", hosts = ["a[1,9-2]"]', "backwards"),
        ('rms = "ssh", hosts = ["-oProxyCommand=x"]', "not a host name"),
        ('rms = "ssh", hosts = ["h[0-999999999]"]', "limit"),
        ('rms = "ssh", hosts = ["a"], ssh_options = ["-F", "/a b"]', "split"),
        ('rms = "slurm", backend = "pbs"', "is of type pbs"),
        ('rms = "slurm", directives = ["a\\nb"]', "line break"),
        ('rms = "localhost", env_file = "nowhere.sh"', "absolute path"),
    ],
)
def test_a_bad_zone_is_named(plugins, table, cause):
    plugins.config.write_text(f"zones.z = {{ {table} }}")
    message = plugins.refusal("orch-rp", "--res", '{"zone":"z"}', "--id", "p")
    assert "zones.z" in message
    assert cause in message


def test_the_example_config_works(plugins):
    blocks = read_reply(plugins.output("orch-rp", "--config", EXAMPLE, "--res", "config2", "--id", "p"))
    assert [(block["rms"], block["agents"]) for block in blocks] == [("ssh", 2), ("slurm", 10), ("localhost", 1)]

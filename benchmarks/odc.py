"""How fast the ODC plugins are: `python benchmarks/odc.py [start] [probe] [pool]`. Exits 1 if a goal is missed.

`probe` needs OpenSSH's server, which it starts on loopback as the calling user.
"""

import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BIN = Path(sys.executable).parent
ROUNDS = 100
START_GOAL = 1.2
ODC_LIMIT_SECONDS = 30
HOSTS = 500


def timed(*argv: str | Path) -> tuple[float, bytes]:
    started = time.perf_counter()
    output = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - started, output


def start(_scratch: Path) -> bool:
    """The floor imports `re` for pip's launcher, `json` for the request and the log, and lxml for a reply."""
    request = '[ {"zone":"online","n":"10"}, {"zone":"calib"} ]'
    zones = ("--zones", "online:8:/c.cfg:/e.sh", "calib:2::")
    met = True
    for name, imports, arguments in (
        ("orch-rp-same", "re, json", ("--res", "<rms>localhost</rms><agents>1</agents>")),
        ("orch-rp-epn-slurm", "re, json, lxml.etree", (*zones, "--res", request)),
    ):
        commands = [
            (BIN / name, *arguments, "--id", "p"),
            *((sys.executable, "-c", c) for c in (f"import {imports}", "")),
        ]
        rounds = [[timed(*command)[0] for command in commands] for _ in range(ROUNDS)]
        ours, floor, bare = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(
            f"{name}: {ours * 1000:.1f} ms, {ours / floor:.2f}x `import {imports}` (goal {START_GOAL}),"
            f" {ours / bare:.2f}x a bare interpreter"
        )
        met &= ours / floor <= START_GOAL
    return met


def probe(scratch: Path) -> bool:
    """Every tenth host accepts the connection and says nothing. All the others are asked for, so all are probed."""
    hanging = {f"h{number:03}" for number in range(0, HOSTS, 10)}
    wanted = HOSTS - len(hanging)
    with ssh_server(scratch) as port, socket.create_server(("127.0.0.1", 0), backlog=HOSTS) as silent:
        (scratch / "ssh_config").write_text(
            f"Host {' '.join(hanging)}\n Port {silent.getsockname()[1]}\n"
            f"Host *\n HostName 127.0.0.1\n Port {port}\n IdentityFile {scratch}/key\n IdentitiesOnly yes\n"
            f" UserKnownHostsFile {scratch}/known_hosts\n LogLevel ERROR\n"
        )
        (scratch / "config.toml").write_text(
            f'[zones.z]\nrms = "ssh"\nhosts = "h[000-{HOSTS - 1}]"\nprobe = true\n'
            f'ssh_options = ["-F", "{scratch}/ssh_config"]\n'
        )
        one = statistics.median(timed("ssh", "-F", scratch / "ssh_config", "h001", "true")[0] for _ in range(9))
        seconds, hosts = lease("probed", wanted)
    right = len(hosts) == wanted and not hosts & hanging
    print(
        f"probe of {HOSTS} hosts, {len(hanging)} hanging: {seconds:.1f} s,"
        f" {seconds / ODC_LIMIT_SECONDS:.2f}x ODC's limit, {seconds / (one * wanted):.2f}x the live hosts one by one;"
        f" {'the live' if right else 'THE WRONG'} hosts leased"
    )
    return right and seconds < ODC_LIMIT_SECONDS


def pool(scratch: Path) -> bool:
    """Leases whole pools of growing size, with no probe."""
    times = []
    for size in (HOSTS, HOSTS * 10, HOSTS * 100):
        (scratch / "config.toml").write_text(f'[zones.z]\nrms = "ssh"\nhosts = "p[1-{size}]"\n')
        times.append(statistics.median(lease("whole", size)[0] for _ in range(5)))
        print(f"lease of {size} hosts: {times[-1]:.2f} s, {times[-1] / times[0]:.1f}x that of {HOSTS}")
    return max(times) < ODC_LIMIT_SECONDS


def lease(partition: str, count: int) -> tuple[float, set[str]]:
    seconds, reply = timed(BIN / "orch-rp", "--res", json.dumps({"zone": "z", "n": count}), "--id", partition)
    listing = Path(re.findall("<configFile>(.*?)<", reply.decode())[0]).read_text()
    timed(BIN / "orch-rp", "--release", "--id", partition)
    return seconds, {line.split(", ")[1] for line in listing.splitlines()}


@contextmanager
def ssh_server(scratch: Path) -> Iterator[int]:
    """Stands for every live host, so this machine does both ends' work. Hence the cheap key exchange."""
    timed("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", scratch / "key")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (scratch / "known_hosts").write_text(f"[127.0.0.1]:{port} {(scratch / 'key.pub').read_text()}")
    (scratch / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {scratch}/key\nAuthorizedKeysFile {scratch}/key.pub\n"
        f"PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        f"MaxStartups {HOSTS}\nKexAlgorithms ecdh-sha2-nistp256\nSetEnv HOME={scratch}\n"
    )
    program = shutil.which("sshd") or "/usr/sbin/sshd"
    deadline = time.monotonic() + 60
    with (
        (scratch / "sshd.log").open("w") as stderr,
        subprocess.Popen([program, "-Def", scratch / "sshd_config"], stderr=stderr) as server,
    ):
        try:
            while "listening" not in (log := (scratch / "sshd.log").read_text()):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"sshd did not start: {log}")
                time.sleep(0.02)
            yield port
        finally:
            server.terminate()


def main() -> int:
    parts = {part.__name__: part for part in (start, probe, pool)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has its bytecode at hand.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        os.environ |= {"ORCH_HOME": f"{scratch}/home", "ORCH_CONFIG": f"{scratch}/config.toml"}
        timed(BIN / "orch-rp", "--list")
        met = [parts[name](Path(scratch)) for name in sys.argv[1:] or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

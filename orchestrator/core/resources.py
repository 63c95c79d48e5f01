"""What a job asks of a scheduler."""

from msgspec import Struct

from orchestrator.core.units import ceil_div

# The names that `--omit` takes. Each directive of a dialect goes under one of them.
DIRECTIVE_KEYS = (
    "time", "mem", "disk", "file-size", "cpus", "gpus", "nodes", "tasks", "tasks-per-node",
    "cpu-speed", "arch", "queue", "account", "qos", "requeue",
)  # fmt: skip


class Resources(Struct, frozen=True, omit_defaults=True, kw_only=True):
    time_s: int | None = None
    memory_mib: int | None = None  # a node
    memory_per_cpu_mib: int | None = None
    disk_mib: int | None = None
    file_size_mib: int | None = None
    cpus: int | None = None  # a process
    gpus: int | None = None  # a node
    gpu_type: str | None = None
    nodes: int | None = None
    tasks: int | None = None
    tasks_per_node: int | None = None
    cpu_mhz: int | None = None
    architecture: str | None = None
    queue: str | None = None
    account: str | None = None
    qos: str | None = None
    directives: tuple[str, ...] = ()  # raw, without the scheduler's prefix
    omit: tuple[str, ...] = ()

    @property
    def node_count(self) -> int:
        return self.nodes or ceil_div(self.tasks or 1, self.tasks_per_node or self.tasks or 1)

    @property
    def processes_per_node(self) -> int:
        return self.tasks_per_node or ceil_div(self.tasks or 1, self.node_count)

    @property
    def process_count(self) -> int:
        return self.tasks or self.node_count * self.processes_per_node

    @property
    def cpus_per_node(self) -> int:
        return self.processes_per_node * (self.cpus or 1)

    @property
    def node_memory_mib(self) -> int | None:
        return self.memory_per_cpu_mib * self.cpus_per_node if self.memory_per_cpu_mib else self.memory_mib

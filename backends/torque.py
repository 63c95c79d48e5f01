"""Torque, which shares most of its language with PBS."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from orchestrator.backends.dialect import Call, Request, Talk, answered, as_user, chunks, plain
from orchestrator.backends.pbs import Pbs, by_array, first_id, key, listing_of, parent_of, rows
from orchestrator.core.resources import Resources
from orchestrator.core.states import Cause, Word

_SHORTEST_CUT_NAME = 12
# These hide jobs.
_PLAIN_OUTPUT = dict.fromkeys(("PBS_QSTAT_EXECONLY", "PBS_QSTAT_NO_COMPLETE"))


class Torque(Pbs):
    program = "qchkpt"
    own_index = "${PBS_ARRAYID-}"
    option_names = ("node_properties",)

    qsub = ("qsub",)
    causes: ClassVar[Mapping[int, Cause]] = {
        -8: Cause.REJECTED,
        -9: Cause.REJECTED,
        -10: Cause.OUT_OF_MEMORY,
        -11: Cause.TIMEOUT,
        -12: Cause.TIMEOUT,
    }
    punctuation = "%"  # the node expands the log's path as a shell would

    def limits(self, r: Resources) -> Iterator[tuple[str, str]]:
        count = 1 if "nodes" in r.omit else r.node_count
        parts = [
            (name, text)
            for name, text in (
                ("cpus", (r.cpus or r.process_count > 1) and f"ppn={r.cpus_per_node}"),
                ("gpus", r.gpus and f"gpus={r.gpus}"),
                ("gpus", r.gpu_type and plain(r.gpu_type, "type of GPU")),
                ("nodes", self.option("node_properties")),
            )
            if text and name not in r.omit
        ]
        if parts or count > 1:
            yield parts[0][0] if parts else "nodes", ":".join([f"nodes={count}", *(str(text) for _, text in parts)])
        if r.node_memory_mib:
            yield "mem", f"mem={r.node_memory_mib * count}mb"  # of the whole job
        if r.qos:
            yield "qos", f"qos={plain(r.qos, 'quality of service')}"

    def log_and_array(self, request: Request, logged: bool) -> Iterator[str]:
        # The server appends an element's number to any path, so an array cannot use /dev/null.
        if logged or request.size == 1:
            yield f"-o {request.log if logged else '/dev/null'}"
        else:
            yield "-k oe"
        if request.size > 1:
            yield f"-t 0-{request.size - 1}" + (f"%{request.throttle}" if request.throttle else "")
        if "requeue" not in request.resources.omit:
            yield "-r n"

    def listed(self, tokens: Mapping[str, str]) -> Talk[dict[str, Word]]:
        """Each id on qstat's command line costs a request, so one table answers for all that queue or run."""
        table = dict(rows(answered((yield as_user('qstat -t -u "$user"', _PLAIN_OUTPUT)))))
        words = {}
        for native_id, token in tokens.items():
            row = table.get(key(native_id))
            # An element that waits for the array's throttle is held.
            live = "QRH" if "[" in native_id else "QR"
            if row and row[-2] in live and _shows(row[3], _name(native_id, token)):
                words[native_id] = self.word({"job_state": row[-2].replace("H", "Q")})
        others = [native_id for native_id in tokens if native_id not in words]
        # Elements appear some time after their array, and vanish before it.
        arrays = {i: parent_of(i) for i in others if "[" in i and key(i) not in table}
        records = yield from self.records([*(i for i in others if i not in arrays), *sorted(set(arrays.values()))])
        newest: dict[str, int] = {}
        for number, index in re.findall(r"(\d+)\[(\d+)\]", " ".join(table)):
            newest[number] = max(newest.get(number, -1), int(index))
        for native_id in others:
            record = records.get(key(arrays.get(native_id, native_id)), {})
            if native_id not in arrays:
                if record.get("Job_Name") == _name(native_id, tokens[native_id]):
                    words[native_id] = self.word(record)
            elif record.get("Job_Name") == tokens[native_id] and record["job_state"] == "Q":
                number, index = re.findall(r"\d+", key(native_id))
                if int(index) > newest.get(number, -1):
                    words[native_id] = self.word({"job_state": "Q"})
        return words

    def qstat(self, options: Sequence[str], native_ids: Sequence[str]) -> Talk[str]:
        return listing_of((yield Call(["qstat", *options, *native_ids], env=_PLAIN_OUTPUT)))

    def find(self, token: str) -> Talk[str | None]:
        for name in (token, f"{token}-0"):
            if found := first_id(answered((yield Call(["qselect", "-N", name]))).splitlines()):
                return found
        return None

    def deletions(self, native_ids: Sequence[str]) -> Iterator[Sequence[str]]:
        singles, arrays = by_array(native_ids)
        yield from chunks(singles)
        yield from (["-t", ",".join(some), array] for array, ranges in arrays.items() for some in chunks(ranges, 50))

    def element_log(self, log: str, index: int) -> str:
        return f"{log}-{index}"


def _shows(cell: str, name: str) -> bool:
    """The table cuts long names at either end. A short one could be part of ours by chance."""
    return cell == name or (len(part := cell.strip(".")) >= _SHORTEST_CUT_NAME and part in name)


def _name(native_id: str, token: str) -> str:
    element = re.search(r"\[(\d+)\]", native_id)
    return f"{token}-{element[1]}" if element else token

"""The log in each job's workspace. Lines are kept until the next write, so that a quick job's share one."""

from orchestrator.core.clock import rfc3339
from orchestrator.core.states import State
from orchestrator.store import markers
from orchestrator.store.journal import Edit
from orchestrator.store.ledger import Ledger
from orchestrator.system.log import batch_logger


class JobLogs:
    def __init__(self) -> None:
        self._unwritten: dict[Ledger, list[tuple[Edit, float]]] = {}

    def add(self, ledger: Ledger, edit: Edit, at: float) -> None:
        if edit.new.state is not edit.old.state and not ledger.job.is_sweep:
            self._unwritten.setdefault(ledger, []).append((edit, at))

    def write(self) -> None:
        unwritten, self._unwritten = self._unwritten, {}
        for ledger, changes in unwritten.items():
            with batch_logger(f"{ledger.job.workspace}/{markers.LOG}") as log:
                for edit, at in changes:
                    new = edit.new
                    details = {
                        "native_id": new.native_id_at(0),
                        "cause": new.cause,
                        "exit_code": new.exit_code,
                        "reason": new.reason,
                    }
                    (log.error if new.state is State.FAILED else log.info)(
                        "job.state",
                        timestamp=rfc3339(at),
                        id=str(ledger.job.id),
                        state=new.state,
                        previous=edit.old.state,
                        attempt=new.attempt,
                        backend=ledger.recipes[new.recipe].profile.name,
                        **{key: value for key, value in details.items() if value not in (None, "")},
                    )

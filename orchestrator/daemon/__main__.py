"""The daemon as commands start it on demand."""

import sys

from orchestrator.core.errors import OrchError
from orchestrator.daemon.main import serve
from orchestrator.store import lease
from orchestrator.store.home import Home
from orchestrator.system.entry import run_command
from orchestrator.system.log import file_logger

LOG_BYTES = 2**22


def main() -> int:
    home = Home(sys.argv[1])
    log = file_logger(lease.log_path(home), rotate_at=LOG_BYTES)
    try:
        serve(home, log, "once" if sys.argv[2:] == ["once"] else "until-idle")
    except (OrchError, OSError) as error:
        log.error("daemon.failed", error=str(error))
        return 1
    except Exception:
        log.error("daemon.crashed", exc_info=True)
        return 1
    return 0


if __name__ == "__main__":
    run_command("orch", main)

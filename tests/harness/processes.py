"""The sandbox processes of a server."""

import psutil

from tests.harness.waiting import eventually


def kill_and_check_for_orphans(server):
    """`kill -9` of the server alone. Its sandbox processes have to end by themselves."""
    sandboxes = psutil.Process(server.process.pid).children(recursive=True)
    server.kill()
    try:
        eventually(lambda: not any(map(_is_alive, sandboxes)), "the sandbox processes to end")
    finally:
        for orphan in filter(_is_alive, sandboxes):
            orphan.kill()
    return len(sandboxes)


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

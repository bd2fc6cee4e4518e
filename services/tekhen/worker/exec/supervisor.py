"""A program that runs one script, and makes sure that nothing the script started is left afterwards.

It is a process of its own so that it can still do so when the server has been killed. Its stdin is a socket
that brings the job and takes the report, and whose end of file means "stop". Its stdout and stderr are the
script's. It imports little, since it starts once per attempt.
"""

import _thread
import ctypes
import marshal
import os
import select
import signal
import sys
from contextlib import suppress

_CONTROL = 0
_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    if sys.platform == "linux":  # Orphans come to this process, even those that have left the group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with open(_CONTROL, "rb", closefd=False) as control:
        folder, content, arguments, env, stdin = marshal.load(control)
    if select.select([_CONTROL], [], [], 0)[0]:  # It was told to stop while this process was starting.
        _report("stopped", -signal.SIGKILL)
        return
    try:
        os.mkdir(folder, 0o700)
        try:
            _run(f"{folder}/script", content, arguments, env, stdin)
        finally:
            _remove(folder)
    except OSError as error:
        _report("unstarted", error.errno or 0)


def _run(path: str, content: bytes, arguments: list[bytes], env: dict[bytes, bytes], stdin: bytes) -> None:
    with open(path, "xb") as file:
        file.write(content)
    os.chmod(path, 0o700)
    read_end, write_end = os.pipe()
    script = os.posix_spawn(
        path,
        [os.fsencode(path), *arguments],
        env,
        file_actions=[(os.POSIX_SPAWN_DUP2, read_end, 0)],
        setpgroup=0,
        setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
    )
    os.close(read_end)
    stopped = False

    def stop(*_: object) -> None:
        nonlocal stopped
        stopped = True
        _kill(-script)
        _kill(script)

    def stop_when_told() -> None:
        with suppress(OSError):
            os.read(_CONTROL, 1)
        stop()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, stop)
    _report("started", script)
    _thread.start_new_thread(stop_when_told, ())
    _thread.start_new_thread(_feed, (write_end, stdin))
    while (ended := os.wait())[0] != script:
        pass
    _kill(-script)
    _kill_orphans()
    _report("stopped" if stopped else "exited", os.waitstatus_to_exitcode(ended[1]))


def _feed(pipe: int, content: bytes) -> None:
    with suppress(BrokenPipeError), open(pipe, "wb") as file:
        file.write(content)


def _report(what: str, number: int) -> None:
    with suppress(OSError):  # The server may be gone.
        os.write(_CONTROL, f"{what} {number}\n".encode())


def _kill(target: int) -> bool:
    try:
        os.kill(target, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _kill_orphans() -> None:
    """A killed process's children pass to this one, so this goes on until there are none."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # Raises if there is no child, so most runs skip the search.
            killed = [child for child in _children() if _kill(child)]
            if not killed:
                return
            for child in killed:
                os.waitpid(child, 0)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _remove(folder: str) -> None:
    try:
        os.unlink(f"{folder}/script")
        os.rmdir(folder)
    except OSError:  # The script has written files in its folder.
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()

"""Runs a script under a supervisor process, and hands over its output as it arrives."""

import asyncio
import marshal
import os
import secrets
import signal
import socket
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from tekhen.scheduling.cancelling import wait_despite_cancellation

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
_CHUNK_BYTES = 16 << 10

Sink = Callable[[bytes], Awaitable[None]]


class SupervisorLost(Exception):
    """Something other than the server stopped the supervisor, and with it the script."""


async def run_script(
    content: bytes, arguments: Sequence[str], env: Mapping[str, str], stdin: bytes, sinks: tuple[Sink, Sink]
) -> int:
    """Returns the exit code, negative for a signal. Raises OSError if the script cannot be started.

    `sinks` take stdout and stderr. However this ends, it does so only once every process is gone.
    """
    folder = os.path.join(tempfile.gettempdir(), f"tekhen-exec-{secrets.token_hex(16)}")
    variables = {key.encode(): value.encode() for key, value in env.items()}
    job = marshal.dumps((folder, content, [each.encode() for each in arguments], variables, stdin))
    stop = asyncio.Event()
    keeping = asyncio.create_task(_keep(job, sinks, stop))
    try:
        return await asyncio.shield(keeping)
    finally:
        stop.set()
        await wait_despite_cancellation(keeping)


async def _keep(job: bytes, sinks: tuple[Sink, Sink], stop: asyncio.Event) -> int:
    with ExitStack() as ours:
        with ExitStack() as theirs:
            control, child_end = socket.socketpair()
            ours.enter_context(control)
            theirs.enter_context(child_end)
            # Real pipes, since a script cannot open /dev/stdout if that is a socket, as uvloop would make it.
            (stdout, child_stdout), (stderr, child_stderr) = _pipe(ours, theirs), _pipe(ours, theirs)
            supervisor = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", _SUPERVISOR),
                stdin=child_end.fileno(),
                stdout=child_stdout,
                stderr=child_stderr,
                env={},
                start_new_session=True,  # A signal to the server's group must leave it time to clean up.
            )
        control.setblocking(False)
        with suppress(ConnectionError):  # A supervisor that has died is noticed below.
            await asyncio.get_running_loop().sock_sendall(control, job)
        async with asyncio.TaskGroup() as tasks:
            copying = [tasks.create_task(_copy(*pair)) for pair in zip((stdout, stderr), sinks, strict=True)]
            gone = tasks.create_task(_last_report(control, supervisor))
            stopping = tasks.create_task(_stop_when_set(stop, control, gone, copying))
            await asyncio.wait([gone, *copying])
            stopping.cancel()
    what, number = gone.result()
    if what == "unstarted":
        raise OSError(number, os.strerror(number))
    if what != "exited" and not stop.is_set():
        raise SupervisorLost
    return number


def _pipe(ours: ExitStack, theirs: ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    ours.callback(os.close, read_end)
    theirs.callback(os.close, write_end)
    os.set_blocking(read_end, False)
    return read_end, write_end


async def _copy(pipe: int, sink: Sink) -> None:
    """Not through a transport, so that one owner closes the pipe, and only once."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    while True:
        readable.clear()
        loop.add_reader(pipe, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(pipe)
        if not (chunk := os.read(pipe, _CHUNK_BYTES)):
            return
        await sink(chunk)


async def _last_report(control: socket.socket, supervisor: asyncio.subprocess.Process) -> tuple[str, int]:
    reports = b"silent 0\n"
    with suppress(ConnectionError):
        while more := await asyncio.get_running_loop().sock_recv(control, 256):
            reports += more
    what, number = reports.decode().split()[-2:]
    await supervisor.wait()
    if what == "started":  # The supervisor was killed.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(int(number), signal.SIGKILL)
    return what, int(number)


async def _stop_when_set(
    stop: asyncio.Event,
    control: socket.socket,
    gone: asyncio.Task[tuple[str, int]],
    copying: list[asyncio.Task[None]],
) -> None:
    await stop.wait()
    with suppress(OSError):  # The supervisor has just exited.
        control.shutdown(socket.SHUT_WR)
    await asyncio.wait([gone])
    # What was written last is worth having, but a process that cannot be killed may hold the pipes open.
    await asyncio.wait(copying, timeout=0.5)
    for task in copying:
        task.cancel()

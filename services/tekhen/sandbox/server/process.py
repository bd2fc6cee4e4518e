"""The server's handle on one sandbox process."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from msgspec import MsgspecError, json, msgpack

from tekhen.deployment.model import Wasm
from tekhen.sandbox import messages
from tekhen.sandbox.server.polling import Polling

_log = logging.getLogger(__name__)

_ENVIRONMENT = {"TZ": "UTC", "LC_ALL": "en_US.UTF-8"}
_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from tekhen.sandbox.{}.main import main; main(sys.argv[1])"
_STDIN, _STDOUT = 0, 1
_STDERR_TAIL_BYTES = 4096
_KEPT_DEPLOYMENTS = 32
_KEPT_BINARIES = 64
_FAULTS = {signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP}

_decode = msgpack.Decoder(messages.ToParent).decode


@dataclass(frozen=True)
class Death:
    reason: str
    is_crash: bool  # as opposed to being killed, or failing to start


class Process(asyncio.SubprocessProtocol):
    """Usable at once: what is sent before the process has started is kept for it."""

    def __init__(
        self,
        settings: messages.Settings,
        polling: Polling,
        on_message: Callable[["Process", messages.Report | messages.Stopped | messages.Stuck], None],
        on_death: Callable[["Process", Death], None],
        *,
        delay_s: float = 0,
    ) -> None:
        self.is_ready = False
        self._polling = polling
        self._on_message, self._on_death = on_message, on_death
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.SubprocessTransport | None = None
        self._stdin: asyncio.WriteTransport | None = None
        self._unsent: list[bytes] = []
        self._frames = messages.Frames()
        self._stderr = b""
        self._sent_programs: dict[int, set[str]] = {}  # by deployment, the most recently sent last
        self._sent_binaries: dict[str, None] = {}  # by digest, the most recently used last
        self._kill_reason: str | None = None
        self._killed, self._exited = asyncio.Event(), asyncio.Event()
        self.task = self._loop.create_task(self._supervise(settings, delay_s))

    @property
    def is_dying(self) -> bool:
        return self._killed.is_set()

    def send(self, message: messages.ToChild) -> None:
        self._unsent.append(messages.framed(message))
        if self._polling.note_message():
            self._flush()
        elif len(self._unsent) == 1:
            self._loop.call_soon(self._flush)

    def provide(self, catalog: messages.Catalog, program: messages.Program) -> None:
        sent = self._sent_programs.get(catalog.deployment)
        if sent is None:
            if len(self._sent_programs) == _KEPT_DEPLOYMENTS:
                oldest = next(iter(self._sent_programs))
                del self._sent_programs[oldest]
                self.send(messages.Forget(oldest))
            sent = self._sent_programs[catalog.deployment] = set()
            self.send(catalog)
        if program.name not in sent:
            sent.add(program.name)
            self.send(program)

    def provide_binary(self, wasm: Wasm) -> None:
        if wasm.digest in self._sent_binaries:
            del self._sent_binaries[wasm.digest]
        else:
            self.send(messages.Binary(wasm.digest, wasm.content))
        self._sent_binaries[wasm.digest] = None
        if len(self._sent_binaries) > _KEPT_BINARIES:
            oldest = next(iter(self._sent_binaries))
            del self._sent_binaries[oldest]
            self.send(messages.ForgetBinary(oldest))

    def kill(self, reason: str) -> None:
        self._kill_reason = self._kill_reason or reason
        self._killed.set()
        if self._transport is not None and self._transport.get_returncode() is None:
            # The transport's own `kill` can reap the process without the event loop noticing.
            with suppress(ProcessLookupError):
                os.kill(self._transport.get_pid(), signal.SIGKILL)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != _STDOUT:
            self._stderr = (self._stderr + data)[-_STDERR_TAIL_BYTES:]
            return
        for body in self._frames.feed(data):
            try:
                message = _decode(body)
            except MsgspecError as error:
                self.kill(f"the sandbox process sent a malformed message: {error}")
                return
            if isinstance(message, messages.Ready):
                self.is_ready = True
                continue
            if not isinstance(message, messages.Running):
                self._polling.note_answer()
            self._on_message(self, message)

    def connection_lost(self, exc: Exception | None) -> None:
        self._exited.set()

    def _flush(self) -> None:
        if self._stdin is not None and self._unsent:
            if not self._stdin.is_closing():
                self._stdin.write(b"".join(self._unsent))
            self._unsent.clear()

    async def _supervise(self, settings: messages.Settings, delay_s: float) -> None:
        if delay_s:
            with suppress(TimeoutError):
                async with asyncio.timeout(delay_s):
                    await self._killed.wait()
        try:
            status = None if self.is_dying else await self._run(settings)
        except OSError as error:
            status, self._stderr = None, str(error).encode()
        self._on_death(self, self._explain(status))

    async def _run(self, settings: messages.Settings) -> int | None:
        paths = [*filter(os.path.isabs, sys.path), str(Path(__file__).parents[3])]
        command = [
            sys.executable,
            "-I",
            "-S",
            "-X",
            "utf8",
            "-c",
            _BOOT.format("wasm" if settings.kind == "wasm" else "child"),
            json.encode(settings).decode(),
            *paths,
        ]
        transport, _ = await self._loop.subprocess_exec(
            lambda: self, *command, env=_ENVIRONMENT, cwd="/", start_new_session=True
        )
        self._transport = transport
        self._stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(_STDIN))
        try:
            if self._kill_reason is None:
                self._flush()
            else:
                self.kill(self._kill_reason)
            await self._exited.wait()
            return transport.get_returncode()
        finally:
            transport.close()

    def _explain(self, status: int | None) -> Death:
        stderr = self._stderr.decode(errors="replace").strip()
        if self._kill_reason is not None:
            return Death(self._kill_reason, is_crash=False)
        if status is not None and status < 0 and -status not in _FAULTS:
            return Death(f"the sandbox process was killed by signal {-status}", is_crash=False)
        if not self.is_ready:
            cause = stderr or f"it ended with status {status}"
            _log.error("A sandbox process could not start: %s", cause)
            return Death(f"the sandbox process could not start: {cause}", is_crash=False)
        _log.debug("A sandbox process ended with status %s: %s", status, stderr)
        if status == messages.EXIT_OUT_OF_MEMORY or "out of memory" in stderr:
            return Death("the sandbox process ran out of memory", is_crash=True)
        return Death(f"the sandbox process crashed with status {status}", is_crash=True)

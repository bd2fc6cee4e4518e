"""Compiles scripts without running them."""

import ctypes
import re

from tekhen.sandbox.child.memory import MemoryGuard
from tekhen.sandbox.child.v8 import Isolate, ScriptError
from tekhen.sandbox.messages import SyntaxFault

_COMPILED = "compiled without errors"
_REPORT = re.compile(r"(?:.*?:(?P<line>\d+): )?(?P<message>.*)")


def find_faults(v8: ctypes.CDLL, memory: MemoryGuard, scripts: list[str]) -> list[SyntaxFault | None]:
    memory.count_isolates(+1)
    isolate = Isolate(v8)
    try:
        return [_find_fault(isolate, script) for script in scripts]
    finally:
        isolate.close()
        memory.count_isolates(-1)


def _find_fault(isolate: Isolate, script: str) -> SyntaxFault | None:
    try:
        isolate.evaluate(f'throw "{_COMPILED}"; {script}')
    except ScriptError as error:
        report = _REPORT.match(str(error))
        if report and report["message"].removeprefix("Uncaught ") != _COMPILED:
            return SyntaxFault(int(report["line"]) if report["line"] else None, report["message"])
    return None

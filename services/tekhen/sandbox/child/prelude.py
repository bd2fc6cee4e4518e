"""Joins the files under js/ into the script that prepares an isolate."""

import json
import os
from functools import cache

from tekhen.core import limits
from tekhen.core.values import LOG_LEVELS
from tekhen.sandbox.child.mailbox import Call
from tekhen.sandbox.messages import Kind

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "js")
_SCRIPT_NAME = "tekhen:prelude"


def _expression(name: str) -> str:
    with open(os.path.join(_FOLDER, name), encoding="utf-8") as file:
        return f"(\n{file.read().rstrip().removesuffix(';')}\n)"


def _array(names: tuple[str, ...]) -> str:
    return f"[{', '.join(map(_expression, names))}]"


@cache
def prelude(kind: Kind, *, frozen: bool) -> str:
    api: tuple[str, ...] = ()
    if kind == "workflow":
        from tekhen.sandbox.workflow_checks import WORKFLOW_SCRIPTS

        api = WORKFLOW_SCRIPTS
    own = ("clock.js", "workflow_realm.js") if kind == "workflow" else ("timers.js", "activity_realm.js")
    scripts = (
        "mailbox.js",
        "json.js",
        "stacks.js",
        "console.js",
        *own,
        "globals.js",
        "freeze.js",
        "runner.js",
    )
    settings = {
        "frozen": frozen,
        "scriptName": _SCRIPT_NAME,
        "Call": {call.name: call.value for call in Call},
        "logLevels": LOG_LEVELS,
        "logLineChars": limits.LOG_LINE_CHARS,
        "failureTextChars": limits.FAILURE_TEXT_CHARS,
    }
    return f"""(function () {{
"use strict";
const parts = {{ ...{json.dumps(settings)}, ring: this, instantiate: {_expression("modules.js")} }};
parts.apiScripts = {_array(api)};
for (const script of {_array(scripts)}) Object.assign(parts, script(parts));
return parts;
}})
//# sourceURL={_SCRIPT_NAME}"""

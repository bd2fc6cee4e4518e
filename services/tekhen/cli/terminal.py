"""All output goes through here, so that no user's or server's text can control the terminal."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import click

from tekhen.api.text_forms import printable

INTERRUPTED = 130  # the exit code


class Problem(click.ClickException):
    """An expected error: one message and exit code 1."""


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def say(text: str = "") -> None:
    print(printable_lines(text), flush=True)


def say_columns(*columns: str) -> None:
    print(*map(printable, columns), sep="\t", flush=True)


def note(text: str) -> None:
    print(printable_lines(text), file=sys.stderr, flush=True)


def json_text(value: object) -> str:
    return printable(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def say_json(value: object) -> None:
    say(json_text(value))


def wants_colour() -> bool:
    return sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def own_command(*arguments: str) -> str:
    """A line that runs this program again in any folder, whether or not it is on the PATH."""
    program = Path(sys.argv[0]).absolute()
    if program.name == "__main__.py":
        return shlex.join([sys.executable, "-m", "tekhen", *arguments])
    on_path = shutil.which(program.name) == str(program)
    return shlex.join([program.name if on_path else str(program), *arguments])


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = zip((days, hours, minutes, whole_seconds), "dhms", strict=True)
    return " ".join(f"{count}{unit}" for count, unit in parts if count)

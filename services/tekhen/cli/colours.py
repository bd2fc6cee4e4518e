"""Coloured lines on standard output. The colours are the only escapes that reach the terminal."""

import os
import sys

import click

from tekhen.api.text_forms import printable

Part = str | tuple[str, str]  # a text, perhaps with its colour

DIM = "bright_black"


def is_terminal() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def painted(*parts: Part) -> str:
    """One line, with a space between parts that are not empty."""
    has_colour = is_terminal() and not os.environ.get("NO_COLOR")
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return " ".join(
        click.style(printable(text), fg=colour) if colour and has_colour else printable(text)
        for text, colour in pairs
        if text
    )


def show(*parts: Part) -> None:
    print(painted(*parts), flush=True)


def clipped(text: str, length: int = 200) -> str:
    """It never cuts a number, which would then look like a different one."""
    return text if len(text) <= length else text[:length].rstrip("0123456789") + "…"

"""What a user types to name a function and its parameters."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

import click

from tekhen.cli.terminal import Problem

SHORTHAND = ".../"
_SEPARATE = "separate_params"
_FUNCTIONS_LISTED = 20


class CommandWithParams(click.Command):
    """Keeps what follows `--` apart, which click would merge with the other arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            position = args.index("--")
            args, ctx.meta[_SEPARATE] = args[:position], args[position + 1 :]
        return super().parse_args(ctx, args)


def read_params(argument: str | None) -> str:
    """The text of a JSON array. It is not encoded again, so every number stays as it was written."""
    separate: list[str] = click.get_current_context().meta.get(_SEPARATE, [])
    if separate and argument is not None:
        raise click.UsageError("give the parameters either as one array or one by one after `--`, not both")
    if argument is None:
        values = (read_json(value, f"parameter {number}") for number, value in enumerate(separate, 1))
        return f"[{','.join(values)}]"
    text = read_json(argument, "PARAMS")
    if not text.lstrip().startswith("["):
        raise Problem("PARAMS must be a JSON array with one item per parameter, such as '[\"ada\", 3]'")
    return text


def read_json(argument: str, name: str) -> str:
    """JSON text given as itself, as `@file` or as `-` for standard input."""
    try:
        if argument == "-":
            name, content = "standard input", sys.stdin.buffer.read()
        elif argument.startswith("@"):
            name = argument[1:]
            content = Path(name).read_bytes()
        else:
            content = os.fsencode(argument)
        text = content.decode("utf-8-sig")
        json.loads(text, parse_constant=_refuse_constant, parse_int=str)
    except OSError as error:
        raise Problem(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise Problem(f"{name} is not UTF-8 text (at byte {error.start}); save it as UTF-8") from None
    except RecursionError:
        raise Problem(f"{name} is nested too deeply") from None
    except ValueError as error:
        advice = "Strings need double quotes that the shell leaves alone, as in '\"ada\"'."
        raise Problem(f"{name} is not valid JSON: {error}\n{advice}") from None
    return text


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def match_function(name: str, exported: Iterable[str]) -> str:
    """The one function that `name` means. In `.../interface.function` the version may be left out."""
    functions = sorted(exported)
    if name.startswith(SHORTHAND):
        matches = [ffqn for ffqn in functions if name.removeprefix(SHORTHAND) in _short_names(ffqn)]
    else:
        matches = [ffqn for ffqn in functions if ffqn == name]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise Problem(f"{name} matches more than one function:{_listing(matches)}")
    if not functions:
        raise Problem(f"no function matches {name}: the deployment has none")
    raise Problem(f"no function matches {name}. The deployment has:{_listing(functions)}")


def _short_names(ffqn: str) -> tuple[str, str]:
    short = ffqn.partition("/")[2]
    interface, _, function = short.rpartition(".")
    return short, f"{interface.partition('@')[0]}.{function}"


def _listing(functions: list[str]) -> str:
    more = len(functions) - _FUNCTIONS_LISTED
    lines = functions[:_FUNCTIONS_LISTED] + ([f"and {more} more"] if more > 0 else [])
    return "".join(f"\n  {line}" for line in lines)

"""`function`: the commands that keep functions from starting."""

import click

from tekhen.cli.connection import connect, server_options
from tekhen.cli.options import json_option
from tekhen.cli.params import SHORTHAND, match_function
from tekhen.cli.terminal import say, say_json
from tekhen.client import Client

_ffqn_argument = click.argument("ffqn", required=False)
_all_option = click.option(
    "--all", "for_all", is_flag=True, help="Every function, also of later deployments."
)


@click.group()
@server_options
def function() -> None:
    """List, pause and unpause the functions on a server."""


@function.command("list")
@json_option
@server_options
def list_functions(as_json: bool) -> None:
    """List the active deployment's functions, and say which are paused."""
    with connect() as client:
        functions = client.get("/functions")
    if as_json:
        say_json(functions)
    else:
        for each in functions:
            say(f"{each['ffqn']}  paused" if each.get("paused") else each["ffqn"])


@function.command()
@_ffqn_argument
@_all_option
@server_options
def pause(ffqn: str | None, for_all: bool) -> None:
    """Keep a function's executions from starting, on every node. Those that run go on."""
    _require_one(ffqn, for_all)
    with connect() as client:
        if ffqn is None:
            client.pause_all_functions()
        else:
            client.pause_function(ffqn := _in_full(client, ffqn))
    say(f"Paused {ffqn or 'all functions'}")


@function.command()
@_ffqn_argument
@_all_option
@server_options
def unpause(ffqn: str | None, for_all: bool) -> None:
    """Let a function's executions start again."""
    _require_one(ffqn, for_all)
    with connect() as client:
        if ffqn is None:
            client.unpause_all_functions()
        else:
            client.unpause_function(ffqn := _in_full(client, ffqn))
    say(f"Unpaused {ffqn or 'all functions'}")


def _require_one(ffqn: str | None, for_all: bool) -> None:
    if (ffqn is None) != for_all:
        raise click.UsageError("give either FFQN or --all")


def _in_full(client: Client, name: str) -> str:
    if not name.startswith(SHORTHAND):
        return name
    return match_function(name, (each["ffqn"] for each in client.get("/functions")))

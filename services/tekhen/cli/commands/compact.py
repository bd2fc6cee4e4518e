"""`server compact`."""

import click

from tekhen.cli.connection import connect, server_options
from tekhen.cli.options import json_option
from tekhen.cli.terminal import note, say, say_json


@click.command()
@json_option
@server_options
def compact(as_json: bool) -> None:
    """Erase what has been deleted from a running server's log, snapshots and files.

    It ends when every running node has done so.
    """
    with connect() as client:
        answer = client.compact()
    if as_json:
        say_json(answer)
        return
    say("Erased all that had been deleted.")
    if answer["warning"]:
        note(answer["warning"])

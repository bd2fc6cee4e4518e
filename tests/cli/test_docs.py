import re

import click
import pytest

from tekhen.cli.program import program
from tests.cli.harness import copy_trip, shell_blocks
from tests.harness import manual

PAGE = manual.page("cli.md")


def visible_commands(group):
    for command in group.commands.values():
        if not command.hidden:
            yield command
            if isinstance(command, click.Group):
                yield from visible_commands(command)


def test_the_page_names_every_verb_and_option_and_no_others():
    text = PAGE.read_text()
    commands = [program, *visible_commands(program)]
    assert [each.name for each in commands[1:] if not re.search(rf"`[a-z ]*\b{each.name}\b", text)] == []
    options = [param for each in commands for param in each.params if isinstance(param, click.Option)]
    named = set(re.findall(r"--[a-z][a-z-]+", text))
    assert [option.opts for option in options if not option.hidden and named.isdisjoint(option.opts)] == []
    assert named - {name for option in options for name in option.opts} == {"--help"}


@pytest.mark.slow
def test_the_pages_commands_work(account):
    folder = copy_trip(account.home)
    run, serve, use, generate = shell_blocks(PAGE)
    assert account.shell(run, cwd=folder).stdout == '{"airline":"Puffin","price":160}\n'

    server = account.start(
        "-ec", serve.replace("tekhen server run", "exec tekhen server run"), program="bash", cwd=folder
    )
    account.env["OBELISK_API_URL"] = server.expect(r"is ready at (\S+)")[1]
    output = account.shell(use, cwd=folder).stdout
    for expected in ["Paused\n", "Unpaused\n", 'OK: {"booking":"KES-', "Charged 125.", "delay finished"]:
        assert expected in output
    assert re.fullmatch(r"[0-9a-f]{64}\n", account.shell(generate, cwd=folder).stdout)

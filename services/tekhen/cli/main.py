"""The `tekhen` command. Each client command pays for what this imports, so the engine is not among it."""

import io
import sys
from typing import Any

import click

from tekhen.cli.connection import server_options
from tekhen.cli.execution import execution
from tekhen.cli.generate import generate
from tekhen.cli.server import component, deployment, run, server
from tekhen.cli.terminal import INTERRUPTED, Problem, printable_lines
from tekhen.client import ClientError


class _Program(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            raise  # click ends quietly.
        except (ClientError, OSError) as error:
            raise Problem(str(error)) from None
        except click.UsageError as error:
            error.message = printable_lines(error.message)
            raise


@click.group(
    cls=_Program,
    commands=[run, server, deployment, execution, generate, component],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(None, "-v", "--version", package_name="tekhen", message="tekhen %(version)s")
@server_options
def program() -> None:
    """Tekhen runs JavaScript workflows that survive crashes and restarts."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    program()

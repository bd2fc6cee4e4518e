"""`generate`: fresh ids and tokens."""

from pathlib import Path

import click

from tekhen.cli.history import json_option
from tekhen.cli.terminal import Problem, say, say_json
from tekhen.cli.tokens import new_token, token_hash


def new_execution_id() -> str:
    from ulid import ULID

    return f"E_{ULID()}"


@click.group()
def generate() -> None:
    """Make ids and tokens."""


@generate.command("execution-id")
@json_option
def execution_id(as_json: bool) -> None:
    """Print a fresh execution id."""
    (say_json if as_json else say)(new_execution_id())


@generate.command()
@click.option(
    "-s",
    "--server-config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Add the token's hash to api.token_hashes in this server.toml.",
)
@json_option
def token(server_config: Path | None, as_json: bool) -> None:
    """Print a fresh API token."""
    fresh = new_token()
    if server_config is not None:
        _add_hash(server_config, token_hash(fresh))
    if as_json:
        say_json({"token": fresh, "hash": token_hash(fresh)})
    else:
        say(fresh)


def _add_hash(path: Path, digest: str) -> None:
    import tomlkit

    try:
        document = tomlkit.parse(path.read_text("utf-8-sig"))
        api = document.setdefault("api", {})
        hashes = api.setdefault("token_hashes", []) if isinstance(api, dict) else None
        if not isinstance(hashes, list):
            raise ValueError("api.token_hashes must be an array")
        hashes.append(digest)
        # In place, which keeps the file's owner, mode and links. The text only grows, but for a BOM or CRs.
        with path.open("r+", encoding="utf-8") as file:
            file.write(tomlkit.dumps(document))
            file.truncate()
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise Problem(f"{path}: {error}") from None

"""`generate`: fresh ids and tokens, and the digests of grants."""

import dataclasses
from pathlib import Path

import click

from tekhen.cli.ids import new_execution_id
from tekhen.cli.options import json_option, manifest_here_option
from tekhen.cli.terminal import Problem, say, say_json
from tekhen.config.tokens import new_token, token_hash


@click.group()
def generate() -> None:
    """Make apps, types, templates, ids, tokens and grants."""


@generate.command("execution-id")
@json_option
def execution_id(as_json: bool) -> None:
    """Print a fresh execution id."""
    (say_json if as_json else say)(new_execution_id())


@generate.command("deployment-id")
@json_option
def deployment_id(as_json: bool) -> None:
    """Print a fresh deployment id."""
    (say_json if as_json else say)(new_execution_id().replace("E_", "Dep_", 1))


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


@generate.command("secret-config-digest")
@click.argument("name", required=False)
@manifest_here_option
@json_option
def secret_config_digest(name: str | None, manifest: Path, as_json: bool) -> None:
    """Print the lines that allow exec activities and exposed secrets.

    NAME limits them to one component. Read its code before you paste them into app.toml or server.toml.
    """
    from tekhen.deployment import verify
    from tekhen.deployment.manifest import provisions
    from tekhen.toml import mistakes

    options = verify.Options().lenient()
    try:
        grants = [
            each for each in verify.load(manifest, options).grants if name in (None, each.component_name)
        ]
    except mistakes.Mistakes as found:
        raise Problem(str(found)) from None
    if name is not None and not grants:
        raise Problem(f"{manifest} has no component named {name} that is an exec activity or exposes secrets")
    if as_json:
        say_json([dataclasses.asdict(grant) for grant in grants])
    else:
        say(provisions.grant_tables(grants) or "# No component needs a grant.")


def _add_hash(path: Path, digest: str) -> None:
    import tomlkit

    try:
        document = tomlkit.parse(path.read_text("utf-8-sig"))
        api = document.setdefault("api", {})
        hashes = api.setdefault("token_hashes", []) if isinstance(api, dict) else None
        if not isinstance(hashes, list):
            raise ValueError("api.token_hashes must be an array")
        hashes.append(digest)
        # In place, which keeps the file's owner, mode and links. The text only grows, except a BOM or CRs.
        with path.open("r+", encoding="utf-8") as file:
            file.write(tomlkit.dumps(document))
            file.truncate()
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise Problem(f"{path}: {error}") from None

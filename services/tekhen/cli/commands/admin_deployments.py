"""`admin deployments`: the commands that delete deployments."""

from typing import Any

import click

from tekhen.cli.commands.admin import force_option, retain_in_batches, retain_options
from tekhen.cli.connection import connect, server_options
from tekhen.cli.options import json_option
from tekhen.cli.terminal import counted, say, say_json

_executions_option = click.option(
    "--delete-executions", is_flag=True, help="Also delete the trees that have an execution of it."
)


@click.group()
@server_options
def deployments() -> None:
    """Delete deployments."""


@deployments.command("delete")
@click.argument("deployment_ids", metavar="ID...", nargs=-1, required=True)
@_executions_option
@force_option
@json_option
@server_options
def delete(deployment_ids: tuple[str, ...], delete_executions: bool, force: bool, as_json: bool) -> None:
    """Delete inactive deployments that no stored execution needs."""
    _require_asked(delete_executions=delete_executions, force=force)
    for deployment_id in deployment_ids:
        with connect() as client:
            answer = client.delete_deployment(deployment_id, delete_executions=delete_executions, force=force)
        if as_json:
            say_json({"deployment_id": deployment_id, **answer})
        elif answer["deleted"]:
            say(f"Deleted {deployment_id}{_and_trees(answer['deleted_execution_trees'])}")
        else:
            say(f"{deployment_id} was already deleted")


@deployments.command()
@retain_options
@_executions_option
@json_option
@server_options
def retain(as_json: bool, **body: Any) -> None:
    """Delete all unused deployments but the newest."""
    _require_asked(delete_executions=body["delete_executions"], force=body["force_non_terminal"])
    with connect() as client, client.without_timeout():
        totals = retain_in_batches(client, "/admin/deployments/retain", "next_deployment_cursor", body)
    if as_json:
        say_json(totals)
        return
    deleted = counted(totals["deleted_deployments"], "deployment") + _and_trees(
        totals["deleted_execution_trees"]
    )
    say(f"{'Would delete' if body['dry_run'] else 'Deleted'} {deleted}, leaving {totals['retained']}.")
    for count, kind in (
        (totals["blocked_by_execution_reference"], "executions"),
        (totals["blocked_non_terminal"], "unfinished executions"),
    ):
        if count:
            say(f"Skipped {counted(count, 'deployment')} with {kind}.")


def _require_asked(*, delete_executions: bool, force: bool) -> None:
    if force and not delete_executions:
        raise click.UsageError("--force needs --delete-executions")


def _and_trees(count: int) -> str:
    return f" and {counted(count, 'execution tree')}" if count else ""

"""Backs up and restores in this process."""

import signal
from pathlib import Path

import click
import uvloop
from msgspec.structs import replace

from tekhen.cli.local.engine import Setup, start_logging
from tekhen.cli.terminal import Problem, counted, say
from tekhen.config.settings import Settings
from tekhen.node.data_folder import DataFolder


def back_up(setup: Setup, target: Path, *, salvage: bool) -> None:
    _clean_up_on_signals()
    settings = setup.settings
    if not settings.kafka.brokers:
        records = DataFolder(setup.server_data_dir).back_up(target, salvage=salvage)
        say(f"Copied {counted(records, 'record')} from {setup.server_data_dir} to {target}.")
        return
    if salvage:
        raise click.UsageError("--salvage is for the embedded log, not for Kafka")
    from tekhen.node.moving.backing_up import back_up_cluster  # The Kafka libraries take long to import.

    start_logging("warn")
    executions = uvloop.run(back_up_cluster(settings, _secret(settings), target))
    say(f"Copied {counted(executions, 'execution')} from the app {settings.app_name} to {target}.")


def restore(setup: Setup, source: Path, partitions: int | None) -> None:
    _clean_up_on_signals()
    settings = setup.settings
    if not settings.kafka.brokers:
        raise click.UsageError(
            "name the new app's brokers with --kafka. To go on without Kafka, run a server on the backup of "
            "an embedded engine: `tekhen server run --data-dir BACKUP`"
        )
    if partitions is not None:
        settings = replace(settings, kafka=replace(settings.kafka, partitions=partitions))
    from tekhen.node.moving import restoring

    start_logging("warn")
    restored = uvloop.run(restoring.restore(source, settings, _secret(settings)))
    say(
        f"Restored {counted(restored.executions, 'execution')} into the app {settings.app_name}, "
        f"on {counted(restored.partitions, 'partition')}."
    )
    say("All functions are paused. Start the nodes, and then run `tekhen function unpause --all`.")
    if (pauses := restored.former_pauses).exceptions:
        which = "All functions but these" if pauses.by_default else "These functions"
        say(f"{which} were paused in the original too: {', '.join(pauses.exceptions)}")


def _clean_up_on_signals() -> None:
    """As on Ctrl-C, since the temporary folders hold users' data."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # Not under nohup.
            signal.signal(number, signal.default_int_handler)


def _secret(settings: Settings) -> str:
    if settings.cluster.secret is None:
        raise Problem(
            "set TEKHEN_CLUSTER_SECRET to the secret of the app's nodes: callback URLs depend on it"
        )
    return settings.cluster.secret

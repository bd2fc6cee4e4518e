"""The arguments and options that several groups of commands share."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)

id_argument = click.argument("execution_id", metavar="ID")
json_option = click.option("-j", "--json", "as_json", is_flag=True, help="Print JSON.")
app_config_option = click.option(
    "-a", "--app-config", type=PATH, metavar="FILE", help="An app.toml, with the app's name and policy."
)
manifest_here_option = click.option(
    "-d",
    "--deployment",
    "manifest",
    type=PATH,
    metavar="FILE",
    default="deployment.toml",
    help="A deployment.toml. Default: the one in this folder.",
)
unavailable_config_option = click.option(
    "--allow-unavailable-runtime-config", is_flag=True, help="Only warn of unset variables and secrets."
)
kafka_option = click.option(
    "--kafka", metavar="HOST:PORT[,...]", help="The Kafka or Redpanda brokers. Default: $TEKHEN_KAFKA."
)

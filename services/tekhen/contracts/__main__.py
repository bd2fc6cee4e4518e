from pathlib import Path

import click

from tekhen.contracts.files import schema_files


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="schemas")
def write_schemas(folder: Path) -> None:
    """Write the schemas to FOLDER, by default ./schemas."""
    for name, text in schema_files().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, newline="\n")


if __name__ == "__main__":
    write_schemas()

"""Finds the pages of docs/, in whichever folder they are."""

from pathlib import Path

PAGES = sorted((Path(__file__).parents[2] / "docs").rglob("*.md"))


def page(name):
    (found,) = (path for path in PAGES if path.name == name)
    return found

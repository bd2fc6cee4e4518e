"""Tekhen: a durable workflow engine."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tekhen.client import Client

__all__ = ["Client"]


def __getattr__(name: str) -> object:
    """The client is loaded on demand, since every sandbox process imports this package."""
    if name != "Client":
        raise AttributeError(f"module 'tekhen' has no attribute {name!r}")
    from tekhen.client import Client

    return Client

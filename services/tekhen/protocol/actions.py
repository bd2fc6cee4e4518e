"""Ids for clients' actions, by which the fold knows a copy."""

from secrets import token_bytes

from msgspec.structs import replace

from tekhen.formats.events import Action, TreeEvent


def identified(event: TreeEvent) -> TreeEvent:
    """Call it once, before the first of any tries to append the event."""
    if isinstance(event, Action) and not event.action_id:
        return replace(event, action_id=token_bytes()[:12].hex())
    return event

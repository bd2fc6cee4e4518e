"""What activities and webhooks do to the outside world, under the operator's policy."""

from tekhen.outbound.visit import Outbound, Visit

__all__ = ["Outbound", "Visit"]

"""What activities and webhooks do to the outside world, under the operator's policy."""

from tekhen.outbound.http_session import HttpSession, Outbound

__all__ = ["HttpSession", "Outbound"]

"""Finds the webhook that answers a request."""

from collections.abc import Iterable
from typing import NamedTuple

from tekhen.deployment.model import Route, Webhook


class Match(NamedTuple):
    webhook: Webhook
    parameters: dict[str, str]  # the captured segments, not percent-decoded


def route_problem(path: str) -> str | None:
    segments = path.split("/")
    if path and not path.startswith("/"):
        return 'a route starts with "/", or is empty'
    if "?" in path or "#" in path:
        return "a route is matched against the path alone, so it cannot hold ? or #"
    if "*" in segments[:-1] or any("*" in segment and segment != "*" for segment in segments):
        return "* may only be a route's whole last segment"
    captures = [segment[1:] for segment in segments if segment.startswith(":")]
    if "" in captures or len(set(captures)) < len(captures):
        return "each captured segment needs a name of its own, as in /orders/:id"
    return None


class Router:
    def __init__(self, webhooks: Iterable[Webhook], http_server: str) -> None:
        routes = [
            (route, (route.path or "/*").split("/"), webhook)
            for webhook in webhooks
            if webhook.http_server == http_server
            for route in webhook.routes
        ]
        # The sort is stable, so among equals the first declared wins.
        self._routes = sorted(routes, key=lambda each: _rank(each[0], each[1]))

    def match(self, method: str, raw_path: str) -> Match | None:
        given = raw_path.split("/")
        for route, segments, webhook in self._routes:
            if route.methods and method not in route.methods:
                continue
            if (parameters := _captures(segments, given)) is not None:
                return Match(webhook, parameters)
        return None


def _rank(route: Route, segments: list[str]) -> tuple[bool, list[int]]:
    return not route.methods, [2 if each == "*" else 1 if each.startswith(":") else 0 for each in segments]


def _captures(segments: list[str], given: list[str]) -> dict[str, str] | None:
    if len(given) < len(segments) or (len(given) > len(segments) and segments[-1] != "*"):
        return None
    parameters = {}
    for segment, text in zip(segments, given, strict=False):
        if segment.startswith(":"):
            if not text:
                return None
            parameters[segment[1:]] = text
        elif segment not in ("*", text):
            return None
    return parameters

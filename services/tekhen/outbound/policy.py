"""Checks a request's target. The URL that is checked is the one that is then requested."""

from collections.abc import Iterable
from typing import NamedTuple

import ada_url

from tekhen.deployment.access import Access, AllowedHost, SecretPlace
from tekhen.sandbox.jobs import HostError

DENIED = "ErrorCode::HttpRequestDenied"
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Target(NamedTuple):
    method: str
    scheme: str
    host: str  # an IPv6 address is in brackets
    port: int
    authority: str
    path: str
    query: str

    @classmethod
    def parse(cls, method: str, url: str) -> "Target":
        try:
            parsed = ada_url.URL(url)
        except ValueError:
            raise HostError("type", "the URL is not valid") from None
        scheme = parsed.protocol.removesuffix(":")
        if scheme not in _DEFAULT_PORTS:
            raise HostError("type", "only http and https URLs can be fetched")
        if parsed.username or parsed.password:
            raise HostError("type", "a URL with credentials cannot be fetched: send an authorization header")
        port = int(parsed.port or _DEFAULT_PORTS[scheme])
        # aiohttp sends every method in upper case, so that is what has to be allowed.
        return cls(
            method.upper(), scheme, parsed.hostname, port, parsed.host, parsed.pathname, parsed.search[1:]
        )

    @property
    def without_query(self) -> str:
        return f"{self.scheme}://{self.authority}{self.path}"


class RequestPolicy:
    """Raises HostError unless both the component and the operator allow the target."""

    def __init__(self, access: Access, target: Target) -> None:
        self._known = access.secrets.keys()
        lists = [access.allowed_hosts] + ([] if access.operator_hosts is None else [access.operator_hosts])
        self._matching = [_matching(entries, target) for entries in lists]
        if target.method == "CONNECT" or not all(self._matching):
            raise HostError("denied", DENIED)
        # The secrets that this server may be sent, by any method and on any path.
        self.secrets = {
            name
            for entry in access.allowed_hosts
            if entry.replace_in and entry.pattern.matches(target.scheme, target.host, target.port)
            for name in entry.secrets & self._known
        }

    def secrets_for(self, place: SecretPlace) -> set[str]:
        granted = (
            {name for entry in entries if place in entry.replace_in for name in entry.secrets}
            for entries in self._matching
        )
        return set(self._known).intersection(*granted)


def _matching(entries: Iterable[AllowedHost], target: Target) -> list[AllowedHost]:
    judged = (target.method, target.scheme, target.host, target.port, target.without_query)
    return [entry for entry in entries if entry.matches(*judged)]

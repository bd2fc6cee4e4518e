"""`allowed_host` entries, of components and of the operator."""

import re
from collections.abc import Collection, Iterable
from typing import Literal

from tekhen.deployment.access import AllowedHost, HostPattern, InvalidPattern
from tekhen.deployment.manifest.environment import CheckContext
from tekhen.deployment.manifest.tables import HostEntry, SecretsFromVariables
from tekhen.formats.wit.quoting import cut, quote
from tekhen.toml.document import Document
from tekhen.toml.layout import KeyPath


def read_methods(document: Document, path: KeyPath, methods: Iterable[str]) -> frozenset[str]:
    for method in methods:
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_-]*", method):
            document.report(path, f"{quote(method)} is not an HTTP method")
        elif not method.isupper():
            document.warn(path, f"methods are case-sensitive; did you mean {cut(method.upper())}?")
    return frozenset(methods)


def read_host(
    context: CheckContext, path: KeyPath, entry: HostEntry, secrets: Collection[str]
) -> AllowedHost | None:
    """None if the entry allows nothing, as it does when any part of it is withheld."""
    document, places = context.document, set(entry.replace_in)
    if isinstance(entry.secrets, SecretsFromVariables):
        places.update(entry.secrets.replace_in)
    if not entry.methods:
        document.warn(path, 'this entry allows nothing, since it lists no methods; "*" stands for all')
    if bool(secrets) != bool(places):
        document.warn(path, "secrets and replace_in have no effect without each other")
    methods: frozenset[str] | Literal["*"] = "*"
    if entry.methods != "*":
        methods = read_methods(document, (*path, "methods"), entry.methods)
    pattern = _pattern(context, (*path, "pattern"), entry.pattern)
    if pattern and secrets and "http" in pattern.schemes:
        document.warn((*path, "pattern"), "secrets may be sent over plain http")
    regex = None
    if entry.request_url_regex is not None:
        regex = _regex(context, (*path, "request_url_regex"), entry.request_url_regex)
        if regex is None:
            return None
    if pattern is None or not methods:
        return None
    return AllowedHost(pattern, methods, regex, frozenset(secrets), frozenset(places))


def _pattern(context: CheckContext, path: KeyPath, written: str) -> HostPattern | None:
    text = context.interpolate(path, written)
    try:
        return None if text is None else HostPattern.parse(text)
    except InvalidPattern as error:
        context.report_on_this_node(path, str(error))
        return None


def _regex(context: CheckContext, path: KeyPath, written: str) -> re.Pattern[str] | None:
    text = context.interpolate(path, written)
    try:
        return None if text is None else re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        # The reason may quote a part of the text.
        reason = f": {error}" if text == written else ""
        context.report_on_this_node(path, f"this is not a valid regular expression{reason}")
        return None


def check_coverage(context: CheckContext, path: KeyPath, host: AllowedHost, written: str) -> None:
    """Warns early of what the operator's list will refuse when the request is made."""
    policy, document = context.policy, context.document
    if policy.hosts is None:
        return
    where = f"[[outbound_http.allowed_host]] in {policy.file}"
    for scheme in host.pattern.schemes:
        covering = [each for each in policy.hosts if each.pattern.covers(host.pattern, scheme)]
        for method in sorted(host.methods):
            granting = [each for each in covering if each.allows_method(method)]
            if not granting:
                what = "every method" if method == "*" else method
                tell = context.report_unavailable if policy.mode == "app" else document.warn
                tell(path, f"no {where} allows {what} on {quote(written, 200)}")
                continue
            for name in sorted(host.secrets):
                places = {place for each in granting if name in each.secrets for place in each.replace_in}
                for place in sorted(host.replace_in - places):
                    document.warn(path, f"no {where} lets {cut(name)} into the {place} of these requests")

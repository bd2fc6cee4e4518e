"""Properties of the small languages that users write: types, ids, host patterns, routes and `${V}`."""

import json
import re
from contextlib import suppress
from types import SimpleNamespace

import ada_url
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tekhen.deployment.access import HostPattern, InvalidPattern
from tekhen.deployment.manifest.environment import Lookup
from tekhen.deployment.model import Route
from tekhen.deployment.routes import Router, route_problem
from tekhen.deployment.verify import Options
from tekhen.formats import ids
from tekhen.formats.wit.types import INTEGER_RANGES, InvalidType, parse_type
from tekhen.protocol import intake

QUICK = settings(derandomize=True, deadline=None, database=None, max_examples=120)


def pieced(*pieces, max_size=8):
    return st.lists(st.sampled_from(pieces), max_size=max_size).map("".join)


COMPOUNDS = [
    "list<{}>",
    "option<{}>",
    "tuple<{}, {}>",
    "result<{}>",
    "result<_, {}>",
    "result<{}, {}>",
    "record {{ a-b: {}, c: {} }}",
    "variant {{ a-b, c({}) }}",
]
TYPES = st.recursive(
    st.sampled_from([*INTEGER_RANGES, "bool", "string", "f64", "result", "enum { a, b }", "flags { a-b }"]),
    lambda inner: st.builds(str.format, st.sampled_from(COMPOUNDS), inner, inner),
    max_leaves=6,
)


@QUICK
@given(TYPES, st.sampled_from(["", " ", "\t", "\r\n "]))
def test_a_type_prints_the_same_however_it_is_spaced(canonical, gap):
    assert str(parse_type(gap.join(re.findall(r"[\w-]+|\S", canonical)))) == canonical


@QUICK
@given(TYPES, st.integers(0, 60), st.integers(0, 3), pieced(*"<>{}(),:_-a1 \0é", max_size=2))
def test_a_damaged_type_is_refused_or_prints_as_itself(text, start, length, insertion):
    try:
        parsed = parse_type(text[:start] + insertion + text[start + length :])
    except InvalidType:
        return
    assert parse_type(str(parsed)) == parsed


@QUICK
@given(pieced(".g:1_1", ".n:a/b_2", ".o:1-x_1", *"._:1n\n\0٣", max_size=4))
def test_whatever_passes_for_an_id_can_be_taken_apart_and_rebuilt(tail):
    root = ids.derived_id(b"root")
    if tail and ids.is_execution_id(root + tail):
        member = ids.membership(root + tail)
        assert ids.child_id(member.owner_id, member.join_set, member.number) == root + tail
        assert (ids.root_id(root + tail), ids.is_execution_id(member.owner_id)) == (root, True)


@QUICK
@given(pieced("a", "B", "é", "1", "0x7f", ".", "-", "[::1]", max_size=4), st.sampled_from(["", ":443", ":8"]))
def test_a_plain_host_pattern_matches_the_url_that_is_spelled_like_it_and_no_other(host, port):
    with suppress(InvalidPattern):
        pattern = HostPattern.parse(host + port)
        url = ada_url.URL(f"https://{host}{port}/")
        name, number = url.hostname, int(url.port or 443)
        assert pattern.matches("https", name, number)
        others = [("http", name, number), ("https", name, 9), ("https", f"x{name}", number)]
        assert not any(pattern.matches(*other) for other in [*others, ("https", f"{name}.x", number)])


@QUICK
@given(pieced("https://", "*", *"a1.:[]%/@\0é "))
def test_any_host_pattern_is_refused_or_covers_itself(text):
    with suppress(InvalidPattern):
        pattern = HostPattern.parse(text)
        assert all(pattern.covers(pattern, scheme) for scheme in pattern.schemes)


def captures_by_regex(route, path):
    pattern = re.sub(r":(\w+)", r"(?P<\1>[^/]+)", route or "/*").replace("*", ".*")
    return (found := re.fullmatch(pattern, path)) and found.groupdict()


ROUTES = pieced("/a", "/b", "/", "/:x", "/:y", "/*", max_size=3).filter(lambda path: not route_problem(path))


@QUICK
@given(st.lists(ROUTES, min_size=1, max_size=4), pieced("/a", "/b", "/", "/%2F", max_size=3))
def test_the_router_picks_a_route_that_fits_and_prefers_an_exact_one(routes, path):
    path = path or "/"
    hooks = [
        SimpleNamespace(http_server="s", routes=[Route(path=each, methods=frozenset())]) for each in routes
    ]
    match = Router(hooks, "s").match("GET", path)
    if match is None:
        assert all(captures_by_regex(each, path) is None for each in routes)
    else:
        chosen = match.webhook.routes[0].path
        assert match.parameters == captures_by_regex(chosen, path)
        assert chosen == path or path not in routes


ENVIRON = {"SET": "value", "EMPTY": "", "RAW": "${SET}"}


def with_default(variable, operator, default):
    text, expected = default
    is_used = variable not in ENVIRON or (operator == ":-" and not ENVIRON[variable])
    return f"${{{variable}{operator}{text}}}", expected if is_used else ENVIRON[variable]


TEMPLATES = st.recursive(
    st.sampled_from([(text, text) for text in ("a", "-", ":-", "$ ", " {x}", "é")])
    | st.sampled_from([(f"${{{name}}}", value) for name, value in ENVIRON.items()]),
    lambda inner: (
        st.builds(with_default, st.sampled_from([*ENVIRON, "UNSET"]), st.sampled_from(["-", ":-"]), inner)
        | st.builds(lambda one, two: (one[0] + two[0], one[1] + two[1]), inner, inner)
    ),
    max_leaves=8,
)


@QUICK
@given(TEMPLATES)
def test_interpolation_expands_once_and_picks_defaults_as_a_shell_does(template):
    text, expected = template
    assert Lookup(SimpleNamespace(environ=ENVIRON, policy=Options().policy)).interpolate(text) == expected


@QUICK
@given(pieced(r"\ud800", r"\uDC00", r"\u0041", r"\\", "ud800", r"\n", max_size=5))
def test_a_lone_surrogate_is_named_exactly_when_there_is_one(text):
    content = f'"{text}" and a syntax error'.encode()
    with pytest.raises(intake.BadInput) as refusal:
        intake.parse_value(msgspec.Raw(content), "it", 1000)
    is_lone = bool(re.search("[\ud800-\udfff]", json.loads(f'"{text}"')))
    assert ("lone surrogate" in str(refusal.value)) == is_lone

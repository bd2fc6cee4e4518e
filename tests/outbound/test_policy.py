"""What is judged is what is requested, and what is denied opens no connection."""

import ada_url
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tekhen.outbound.policy import DENIED, Target
from tekhen.sandbox.jobs import HostError
from tests.harness.mock_http import reply
from tests.outbound.sessions import entry, fetch, refusal, session_under

SPELLINGS = [
    "http://127.0.0.1:{}/",
    "HTTP://127.1:{}",
    "http://2130706433:{}/",
    "http://0x7f.0.0.1:{}/",
    "http://0177.0.0.01:{}/",
    "http://127.0.0.1.:{}/",
    "http://%31%32%37.0.0.1:{}/",
    "http://\uff11\uff12\uff17\u30020\u30020\u30021:{}/",
    "http://127.0.0.1:000{}/",
    "http:127.0.0.1:{}",
    "http:\\\\127.0.0.1:{}\\",
    " ht\ttp://127.0.\n0.1:{}/ ",
    "http://@127.0.0.1:{}/a/..",
]


async def test_every_spelling_of_an_address_is_judged_as_that_address(outbound, mock, other, lookups):
    session = session_under(outbound, entry(mock.url))
    for spelling in SPELLINGS:
        assert await refusal(session, spelling.format(other.port)) == DENIED
        assert (await fetch(session, spelling.format(mock.port))).body == b"ok"
    seen = [(each.target, each.headers["Host"]) for each in mock.requests]
    assert seen == [("/", f"127.0.0.1:{mock.port}")] * len(SPELLINGS)
    assert (other.connections, lookups) == (0, [])


async def test_an_allowed_host_elsewhere_in_the_url_counts_for_nothing(outbound, mock, other):
    session = session_under(outbound, entry(mock.url))
    allowed, denied = f"127.0.0.1:{mock.port}", f"127.0.0.1:{other.port}"
    for joint in ("#@", "?@", "\\@", "/@", "//", "/../"):
        assert await refusal(session, f"http://{denied}{joint}{allowed}/") == DENIED
    for url in (f"http://{allowed}@{denied}/", f"http://name:word@{allowed}/"):
        assert "credentials" in await refusal(session, url)
    assert await refusal(session, f"ws://{allowed}/") == "only http and https URLs can be fetched"
    assert mock.connections == 0
    for joint in ("#@", "?@", "\\@", "//"):
        await fetch(session, f"http://{allowed}{joint}{denied}/")
    assert [each.target for each in mock.requests] == ["/", f"/?@{denied}/", f"/@{denied}/", f"//{denied}/"]
    assert other.connections == 0


async def test_a_denied_name_is_not_looked_up(outbound, mock, lookups):
    session = session_under(outbound, entry(f"http://*.bücher.localhost:{mock.port}"))
    for name in ("bücher.localhost", "a.bucher.localhost", "a.bücher.localhost.", "abücher.localhost"):
        assert await refusal(session, f"http://{name}:{mock.port}/") == DENIED
    assert (mock.connections, lookups) == (0, [])
    await fetch(session, f"http://Straße.BÜCHER.localhost:{mock.port}/")
    assert lookups == ["xn--strae-oqa.xn--bcher-kva.localhost"]
    assert mock.requests[0].headers["Host"] == f"{lookups[0]}:{mock.port}"


@pytest.mark.parametrize(
    "rule",
    [
        lambda mock: entry("http://127.0.0.1"),
        lambda mock: entry("*://*"),
        lambda mock: entry(f"127.0.0.1:{mock.port}"),
        lambda mock: entry(f"http://localhost:{mock.port}"),
        lambda mock: entry(mock.url, methods=frozenset({"POST"})),
        lambda mock: entry(mock.url, methods=frozenset()),
        lambda mock: entry(mock.url, regex="open"),
    ],
)
async def test_component_and_operator_must_both_allow_it(outbound, mock, rule):
    url = f"{mock.url}/?open"
    assert await refusal(session_under(outbound, rule(mock)), url) == DENIED
    assert await refusal(session_under(outbound, entry(mock.url), operator=(rule(mock),)), url) == DENIED
    assert await refusal(session_under(outbound, rule(mock), operator=(entry(mock.url),)), url) == DENIED
    assert mock.connections == 0


async def test_empty_lists_and_tunnels_are_denied(outbound, mock):
    assert await refusal(session_under(outbound), mock.url) == DENIED
    assert await refusal(session_under(outbound, entry(mock.url), operator=()), mock.url) == DENIED
    assert await refusal(session_under(outbound, entry(mock.url)), mock.url, "connect") == DENIED
    assert mock.connections == 0


async def test_the_path_that_is_judged_is_sent(outbound, mock):
    session = session_under(outbound, entry(mock.url, regex=f"^GET {mock.url}/open/"))
    for path in ("/open/../shut", "/open/%2e%2E/shut", "/open\\..\\shut", "/shut?/open/", "/%6fpen/"):
        assert await refusal(session, mock.url + path) == DENIED
    assert mock.connections == 0
    for path in ("/shut/../open/./a", "/open/%41%2f%zz|é b?x=%7e+%&&y#z"):
        await fetch(session, mock.url + path)
    assert [each.target for each in mock.requests] == ["/open/a", "/open/%41%2f%zz|%C3%A9%20b?x=%7e+%&&y"]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_is_not_followed(outbound, mock, other, status):
    mock.respond = lambda _: reply(status=f"{status} Moved", headers=[("Location", other.url)])
    session = session_under(outbound, entry(mock.url))
    response = await fetch(session, mock.url)
    assert response.status == status
    assert await refusal(session, dict(response.headers)["location"]) == DENIED
    assert other.connections == 0


async def test_the_environments_proxy_is_not_used(outbound, mock, other, monkeypatch):
    monkeypatch.setenv("http_proxy", other.url)
    monkeypatch.setenv("no_proxy", "")
    await fetch(session_under(outbound, entry(mock.url)), mock.url)
    assert (mock.connections, other.connections) == (1, 0)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"a1.:@/\\?#[]% ", "[::1]", ":80", ":8080", "%40", "é"]), max_size=8))
@example(["[::1]:8080/a@b:1?c?d#e?f"])
def test_a_target_has_the_parts_that_the_parser_finds(pieces):
    text = "http://" + "".join(pieces)
    url = ada_url.URL(text) if ada_url.check_url(text) else None
    if url is None or url.username or url.password:
        with pytest.raises(HostError):
            Target.parse("GET", text)
    else:
        parts = url.hostname, int(url.port or 80), url.host, url.pathname, url.search[1:]
        assert Target.parse("GET", text) == ("GET", "http", *parts)

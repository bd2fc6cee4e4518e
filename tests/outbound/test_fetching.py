"""The server's side of `fetch`, against mocks on loopback."""

import base64
import gzip
import json
import re
from urllib.parse import quote

import pytest

from tekhen.deployment.access import Access, AllowedHost, HostPattern
from tekhen.outbound import Outbound
from tekhen.outbound.visit import RESPONSE_BYTES
from tekhen.sandbox.jobs import HostError, HttpRequest
from tests.harness.mock_http import MockHttp

SECRET = 'pa/ss "w&rd" é+1'
EVERYWHERE = frozenset({"headers", "params", "body"})


@pytest.fixture
def mock():
    with MockHttp() as server:
        yield server


@pytest.fixture
def other():
    with MockHttp() as server:
        yield server


@pytest.fixture
async def outbound():
    async with Outbound() as pool:
        yield pool


def entry(url, places=EVERYWHERE, **keys):
    return AllowedHost(
        HostPattern.parse(url), secrets=frozenset({"KEY"}), replace_in=frozenset(places), **keys
    )


def visit(outbound, *allowed, operator=None, secret=SECRET):
    return outbound.visit(Access(allowed, operator, {"KEY": secret}), [secret])


def request(url, method="GET", headers=(), body=""):
    return HttpRequest(method, url, list(headers), body.encode())


async def refusal(run, *given, **keys):
    with pytest.raises(HostError) as refused:
        await run.fetch(request(*given, **keys))
    return refused.value.message


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "127.0.0.1.", "%31%32%37.0.0.1"]
)
async def test_every_spelling_of_an_address_is_judged_as_that_address(outbound, mock, other, host):
    run = visit(outbound, entry(mock.url))
    assert (await run.fetch(request(f"HTTP://{host}:0{mock.port}/a"))).body == b"ok"
    assert await refusal(run, f"http://{host}:{other.port}/") == "ErrorCode::HttpRequestDenied"
    assert other.connections == 0


@pytest.mark.parametrize(
    "url",
    [
        "http://{allowed}@{denied}/",
        "http://{denied}\\@{allowed}/",
        "http://{denied}#@{allowed}/",
        "http://{denied}?@{allowed}/",
        "http://{denied}/{allowed}",
        "http:{denied}",
        "https://{allowed}/",
        "ftp://{allowed}/",
    ],
)
async def test_a_url_that_only_mentions_the_allowed_host_opens_no_connection(outbound, mock, other, url):
    await refusal(
        visit(outbound, entry(mock.url)),
        url.format(allowed=f"127.0.0.1:{mock.port}", denied=f"127.0.0.1:{other.port}"),
    )
    assert (mock.connections, other.connections) == (0, 0)


async def test_the_path_that_is_judged_is_the_path_that_is_sent(outbound, mock):
    run = visit(outbound, entry(mock.url, methods=frozenset({"GET"}), url_regex=re.compile(r"\d/public/")))
    for path in (
        "/public/../private",
        "/public/%2e%2E/private",
        "/private?1/public/",
        "/public\\..\\private",
    ):
        assert await refusal(run, mock.url + path) == "ErrorCode::HttpRequestDenied"
    assert await refusal(run, f"{mock.url}/public/a", "POST") == "ErrorCode::HttpRequestDenied"
    assert mock.connections == 0
    await run.fetch(request(f"{mock.url}/x/../public/a%2Fb%7e?q=%7e+é#part", headers=[("host", "elsewhere")]))
    (seen,) = mock.requests
    assert (seen.target, seen.headers["Host"]) == ("/public/a%2Fb%7e?q=%7e+%C3%A9", f"127.0.0.1:{mock.port}")


async def test_the_operator_must_allow_it_too(outbound, mock, other):
    await refusal(visit(outbound, entry(mock.url), operator=(entry(other.url),)), mock.url)
    await refusal(visit(outbound, entry(mock.url), operator=()), mock.url)
    assert mock.connections == 0


async def test_a_redirect_is_returned_and_not_followed(outbound, mock, other):
    mock.respond = lambda _: (302, {"Location": other.url}, b"")
    response = await visit(outbound, entry(mock.url), entry(other.url)).fetch(request(mock.url))
    assert (response.status, dict(response.headers)["location"], other.connections) == (302, other.url, 0)


async def test_runs_share_connections_but_no_cookies_or_placeholders(outbound, mock):
    mock.respond = lambda _: (200, {"Set-Cookie": "session=1"}, b"")
    first, second = visit(outbound, entry(mock.url)), visit(outbound, entry(mock.url))
    await first.fetch(request(mock.url))
    await second.fetch(request(mock.url, headers=[("x-key", first.env["KEY"])]))
    assert mock.connections == 1
    assert (mock.requests[1].headers["Cookie"], mock.requests[1].headers["x-key"]) == (None, first.env["KEY"])


@pytest.mark.parametrize("place", sorted(EVERYWHERE))
async def test_a_secret_goes_only_where_both_lists_allow(outbound, mock, place):
    run = visit(outbound, entry(mock.url), operator=(entry(mock.url, [place]),))
    key = run.env["KEY"]
    headers = [("x-key", f"Bearer {key}"), ("content-type", "text/plain; charset=utf-8")]
    await run.fetch(request(f"{mock.url}/{key}?{key}=a+b&k=<{key}>", "POST", headers, f"[{key}]"))
    (seen,) = mock.requests
    sent = {name: SECRET if name == place else key for name in EVERYWHERE}
    assert seen.headers["x-key"].encode("latin-1").decode() == f"Bearer {sent['headers']}"
    assert seen.target == f"/{key}?{key}=a+b&k=%3C{quote(sent['params'], safe='')}%3E"
    assert seen.body.decode() == f"[{sent['body']}]"


async def test_a_binary_body_is_left_alone(outbound, mock):
    run = visit(outbound, entry(mock.url))
    await run.fetch(request(mock.url, "POST", [("content-type", "application/octet-stream")], run.env["KEY"]))
    assert mock.requests[0].body.decode() == run.env["KEY"]


async def test_a_secret_cannot_split_a_header(outbound, mock):
    run = visit(outbound, entry(mock.url), secret="first\r\nx-admin: yes")
    message = await refusal(run, mock.url, headers=[("x-key", run.env["KEY"])])
    assert (message, mock.connections) == (
        "the header x-key would hold a line break or a control character",
        0,
    )


async def test_an_echo_comes_back_as_the_placeholder(outbound, mock):
    echo = f"{SECRET} {json.dumps(SECRET)} {quote(SECRET, safe='')}".encode()
    headers = {"Content-Encoding": "gzip", "X-Echo": quote(SECRET)}
    mock.respond = lambda _: (
        200,
        headers,
        gzip.compress(echo + b" " + base64.b64encode(b"u:" + SECRET.encode())),
    )
    run = visit(outbound, entry(mock.url))
    response, key = await run.fetch(request(mock.url)), run.env["KEY"]
    assert response.body.decode().startswith(f'{key} "{key}" {key} dTp{key}')
    assert dict(response.headers)["x-echo"] == key


async def test_a_response_is_bounded_after_decompression(outbound, mock):
    run = visit(outbound, entry(mock.url))
    mock.respond = lambda seen: (
        200,
        {"Content-Encoding": "gzip"},
        gzip.compress(bytes(int(seen.target[1:])), 1),
    )
    assert len((await run.fetch(request(f"{mock.url}/{RESPONSE_BYTES}"))).body) == RESPONSE_BYTES
    assert f"over the limit of {RESPONSE_BYTES} bytes" in await refusal(
        run, f"{mock.url}/{RESPONSE_BYTES + 1}"
    )


async def test_a_network_error_quotes_no_secret_and_is_traced(outbound, mock):
    mock.respond = lambda seen: (200, {"Content-Encoding": "gzip"}, seen.target.encode())
    run = visit(outbound, entry(mock.url))
    url = f"{mock.url}/?k={run.env['KEY']}"
    message = await refusal(run, url)
    assert message == f"fetch failed: 127.0.0.1:{mock.port}: the response is malformed or cut short"
    assert [(trace.method, trace.uri, trace.outcome) for trace in run.traces] == [("GET", url, message)]

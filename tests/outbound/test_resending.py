"""What happens to a request whose connection drops before the answer."""

import pytest

from tests.harness.mock_http import reply
from tests.outbound.sessions import entry, fetch, refusal, session_under


@pytest.mark.parametrize("is_reused", [False, True])
@pytest.mark.parametrize("method", ["PUT", "DELETE", "POST", "PATCH"])
async def test_a_write_is_sent_once(outbound, mock, method, is_reused):
    mock.respond = lambda seen: reply() if seen.method == "GET" else b""
    session = session_under(outbound, entry(mock.url))
    if is_reused:
        await fetch(session, mock.url)
    assert (await refusal(session, mock.url, method, body=b"1")).endswith("the connection was closed")
    assert ([seen.method for seen in mock.requests].count(method), mock.connections) == (1, 1)


@pytest.mark.parametrize("method", ["GET", "HEAD"])
async def test_a_read_is_repeated_only_if_its_connection_had_been_idle(outbound, mock, method):
    answers = iter([b"", reply(), b"", reply(status="202 Accepted")])
    mock.respond = lambda _: next(answers)
    session = session_under(outbound, entry(mock.url))
    assert (await refusal(session, mock.url, method)).endswith("the connection was closed")
    assert [(await fetch(session, mock.url, method)).status for _ in range(2)] == [200, 202]
    assert (len(mock.requests), mock.connections) == (4, 3)

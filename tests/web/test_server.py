import http.client
import json
from urllib.parse import urlsplit

import pytest

from depthrig.core.errors import DepthrigError
from depthrig.formats import html
from depthrig.web.server import PageServer

JSON = {"Content-Type": "application/json"}


def refuse(_):
    raise DepthrigError("not now")


def serve(done, **options):
    views = {"/status": lambda: {"pairs": 3}, "/picture": lambda: None}
    return PageServer(html.page("t", "<b>"), views, {"/do": done.append, "/no": refuse}, 0, **options)


def ask(server, path, body=None, headers=None):
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request("GET" if body is None else "POST", path, body, headers or {})
    reply = connection.getresponse()
    return reply.status, reply.read(), reply.headers


def test_serves_the_page_its_views_and_its_actions_on_loopback():
    done = []
    with serve(done) as server:
        assert server.server_address[0] == "127.0.0.1"
        assert b"&lt;b&gt;" in ask(server, "/")[1]
        assert json.loads(ask(server, "/status")[1]) == {"pairs": 3}
        assert ask(server, "/picture")[:2] == (200, b"")
        assert ask(server, "/do", '{"a": 1}', JSON)[0] == 200
        assert ask(server, "/no", "{}", JSON)[:2] == (400, b'{"error": "not now"}')
        assert ask(server, "/elsewhere")[0] == 404
    assert done == [{"a": 1}]


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        ("{}", {**JSON, "Origin": "http://other.invalid"}, 403),
        ("{}", {**JSON, "Origin": "null"}, 403),
        ("{}", {**JSON, "Host": "other.invalid", "Origin": "http://other.invalid"}, 403),
        ("{}", {"Content-Type": "text/plain"}, 415),
        ("[1]", JSON, 400),
        ("{", JSON, 400),
        ("", {**JSON, "Content-Length": "5000"}, 413),
    ],
)
def test_a_foreign_or_malformed_request_does_nothing(body, headers, status):
    done = []
    with serve(done) as server:
        assert ask(server, "/do", body, headers)[0] == status
    assert not done


def test_another_address_needs_the_token():
    with serve([], host="127.0.0.2") as server:
        assert ask(server, "/status")[0] == ask(server, "/?token=wrong")[0] == 403
        status, _, headers = ask(server, "/?" + urlsplit(server.urls[0]).query)
        assert status == 200
        assert ask(server, "/status", headers={"Cookie": headers["Set-Cookie"].split(";")[0]})[0] == 200


def test_a_taken_port_and_a_weak_token_are_named():
    with serve([]) as server, pytest.raises(DepthrigError, match="cannot serve the page"):
        PageServer("", {}, {}, server.server_address[1])
    with pytest.raises(DepthrigError, match="at least 12"):
        serve([], token="1234")

import base64
import http.client
import re
import signal

import pytest

from spkstream.bus.client import Client
from spkstream.bus.http_settings import ROLES
from spkstream.demo_clips import clip
from spkstream.web import app  # noqa: F401  It gathers the routes.
from spkstream.web.roles import GRANTS, PAGE, PROBES
from spkstream.web.routing import ROUTES
from tests.serving import speech, wait_for


def test_every_route_has_its_roles_and_no_role_is_for_a_route_that_is_gone():
    served = {f"{route.method} {route.path}" for route in ROUTES if route.path not in PROBES}
    assert served | {f"GET {path}" for path in PAGE} == {*GRANTS}


def test_each_route_admits_the_roles_that_openapi_names_and_nobody_else(secured):
    paths = secured.ask("monitor", "GET", "/openapi.json")[1]["paths"]
    for path, method, operation in ((p, m.upper(), o) for p, found in paths.items() for m, o in found.items()):
        named, target = {each["token"][0] for each in operation["security"]}, re.sub(r"{\w+}", "x", path)
        assert bool(named) == (path not in ("/healthz", "/readyz"))
        for who in None, "spk_wrong", *ROLES:
            if (who, path) != ("admin", "/v1/reload"):
                status = secured.ask(who, method, target)[0]
                refusal = None if who in named or not named else 403 if who in ROLES else 401
                assert (status if status in (401, 403) else None) == refusal, (who, method, path)


@pytest.mark.parametrize(
    ("role", "request_"),
    [
        ("monitor", "GET /v1/calls"),
        ("monitor", "GET /v1/speakers"),
        ("agent", "POST /v1/speakers/x"),
        ("agent", "POST /v1/identify"),
        ("enroller", "DELETE /v1/speakers/x"),
        ("enroller", "POST /v1/speakers/x?force=true"),
        ("enroller", "POST /v1/speakers/x?watchlist=fraud"),
        ("analyst", "PUT /v1/calls/x/claim"),
        ("auditor", "POST /v1/reload"),
    ],
)
def test_what_a_role_must_never_do(secured, role, request_):
    status, answer = secured.ask(role, *request_.split(), b"x")
    assert (status, f"which '{role}' lacks" in answer["error"]) == (403, True)


def test_each_role_does_its_part_and_the_audit_log_names_its_token(secured):
    enrolment, call = (clip("john", kind).read_bytes() for kind in ("enrol", "call"))
    assert secured.ask("enroller", "POST", "/v1/speakers/john?consent=form+7", enrolment)[0] == 200
    assert secured.ask("agent", "POST", "/v1/speakers/john/verify", call)[1]["decision"] == "accept"
    with Client(secured.addresses["bus"], keys=secured.folder) as client:
        client.stream("john", call_id="live").push(speech("john", 20))
        wait_for(lambda: secured.ask("agent", "GET", "/v1/calls/live")[1].get("decision") == "accept")
        for request, status in ({"watchlist": "fraud"}, 403), ({"consent": "by phone"}, 200):
            assert secured.ask("enroller", "POST", "/v1/calls/live/enroll", {"speaker": "john", **request})[0] == status
        held = secured.ask("auditor", "GET", "/v1/speakers/john")[1]
    assert [(c["text"], c["actor"]) for c in held["consents"]] == [("form 7", "enroller"), ("by phone", "enroller")]
    assert secured.ask("analyst", "PUT", "/v1/watchlists/fraud/john")[0] == 204
    wait_for(lambda: secured.ask("auditor", "GET", "/v1/audit?actor=agent&decision=accept")[1]["entries"])
    assert secured.ask("admin", "DELETE", "/v1/speakers/john")[0] == 204
    entries = secured.ask("auditor", "GET", f"/v1/audit?reference={held['reference']}")[1]["entries"]
    expected = {("enroll", "enroller"), ("decision", "agent"), ("watchlist", "analyst"), ("delete", "admin")}
    assert {(entry["action"], entry["actor"]) for entry in entries} > expected


@pytest.mark.parametrize(
    ("scheme", "host", "status"),
    [("Basic", "voice.example.com", 200), ("Basic", "other.example", 403), (None, "other.example", 403)],
)
def test_a_browser_is_asked_for_its_password_only_under_our_own_names(secured, scheme, host, status):
    password = base64.b64encode(f"anyone:{secured.tokens['monitor']}".encode()).decode()
    headers = {"Host": host} | ({"Authorization": f"Basic {password}"} if scheme else {})
    assert secured.ask(None, "GET", "/v1/workers", **headers)[0] == status
    assert secured.ask("monitor", "GET", "/v1/workers", Host=host)[0] == 200


def test_plain_http_gets_nothing_and_a_broken_request_is_not_logged(secured):
    plain = http.client.HTTPConnection(secured.url.removeprefix("https://"), timeout=20)
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        plain.request("GET", "/healthz")
        plain.getresponse()
    plain.close()
    (connection := secured.connect()).connect()
    with connection.sock as link:
        link.sendall(f"GET / HTTP/1.1\r\nAuthorization : Bearer {secured.tokens['admin']}\0\r\n\r\n".encode())
        assert b" 400 " in link.recv(100)


def test_a_reload_adds_a_token_and_revokes_one_with_its_open_stream(cli, secured):
    before = secured.keys.settings.read_text()
    token = cli("keys", secured.folder, "--token", "crm", "--role", "Agent").stdout.strip()
    assert secured.ask(token, "GET", "/v1/token")[0] == 401
    done = cli("reload", "--bus", secured.addresses["bus"], "--bus-keys", secured.folder)
    assert done.returncode == 0, done.stderr
    assert secured.ask(token, "GET", "/v1/token")[1]["name"] == "crm"

    (connection := secured.connect()).request("GET", "/v1/events", headers={"Authorization": f"Bearer {token}"})
    stream = connection.getresponse()
    secured.keys.settings.write_text(f"tick_ms = 20\n{before}")  # The rest of this reload is refused.
    secured.process.send_signal(signal.SIGHUP)
    with pytest.raises((ConnectionError, http.client.IncompleteRead)):
        stream.read()
    assert secured.ask(token, "GET", "/v1/token")[0] == 401
    secured.log.remove(*wait_for(lambda: secured.logged("reload refused")))

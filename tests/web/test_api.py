import base64
import hmac
import http.client
import json
import os
import random
import re
import signal
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import jsonschema
import msgpack
import psutil
import pytest
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

from spkstream.bus.client import Client
from spkstream.demo_clips import clip
from spkstream.web.webhooks import sign
from tests.packets import damaged
from tests.serving import HOOK_SECRET, speech, ulaw, wait_for


@pytest.fixture(scope="module")
def ask(served):
    """Makes a request, and holds its answer to the OpenAPI document."""
    document = served.ask("GET", "/openapi.json")[1]
    validate(document)

    def checked(method, route, *parts, query="", body=None, status=200, **headers):
        path = route.replace("{watchlist}", "{}").replace("{name}", "{}").replace("{id}", "{}")
        got, answer = served.ask(method, path.format(*(quote(p, safe="") for p in parts)) + query, body, **headers)
        assert got == status, answer
        responses = document["paths"][route][method.lower()]["responses"]
        if content := responses.get(str(got), responses["default"]).get("content"):
            schema = content["application/json"]["schema"]
            jsonschema.Draft202012Validator(schema | {"components": document["components"]}).validate(answer)
            assert {*answer} == {*document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]["properties"]}
        return answer

    return checked


@pytest.fixture
def client(served):
    with Client(served.addresses["bus"]) as connected:
        yield connected


def form(*files):
    part = b'--x\r\nContent-Disposition: form-data; name="audio"; filename="%b"\r\n\r\n%b\r\n'
    body = b"".join(part % each for each in files) + b"--x--\r\n"
    return {"body": body, "Content-Type": "multipart/form-data; boundary=x"}


def metrics(served):
    families = text_string_to_metric_families(served.ask("GET", "/metrics")[1].decode())
    return {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}


def test_a_speaker_from_enrolment_to_erasure(served, ask):
    name, speaker, listed = "Zoë {a}/b?", "/v1/speakers/{name}", "/v1/watchlists/{watchlist}/{name}"
    files = form((b"../a.opus", clip("john", "enrol").read_bytes()), (b"b.ULAW", ulaw("john")))
    assert [match["name"] for match in ask("POST", speaker, name, **files)["matches"]] == ["john"]
    ask("PUT", listed, "staff", name, status=204)
    assert ask("GET", "/v1/watchlists")["watchlists"] == [{"name": "staff", "speakers": 1}]
    assert ask("GET", "/v1/speakers", query="?watchlist=staff")["speakers"] == [ask("GET", speaker, name)]
    ask("DELETE", listed, "staff", name, status=204)
    result = ask("POST", f"{speaker}/verify", name, body=clip("john", "call").read_bytes())
    assert result["llr"] == pytest.approx(served.engine.verify(name, clip("john", "call")).llr, abs=1e-3)
    ask("DELETE", speaker, name, status=204)
    ask("GET", speaker, name, status=404)
    found = ask("POST", "/v1/identify", query="?format=ulaw", body=ulaw("cori"))
    assert ([match["name"] for match in found["matches"]], found["voices"]) == (["cori"], 3)


@pytest.mark.parametrize(
    ("name", "query", "body", "status", "cause"),
    [
        ("nobody", "", b"x", 404, "'nobody'"),
        ("a\nb", "", b"x", 400, "control"),
        ("john", "", b"not audio", 422, "cannot read upload: it is not audio"),
        ("john", "", b"", 422, "empty"),
        ("john", "?chanel=1", b"x", 400, "chanel"),
        ("john", "?format=../x", b"x", 400, "format"),
        ("john", "", bytes(2_000_001), 413, "upload_megabytes"),
    ],
    ids=range(7),
)
def test_a_bad_upload_is_named(ask, name, query, body, status, cause):
    assert cause in ask("POST", "/v1/speakers/{name}/verify", name, query=query, body=body, status=status)["error"]


def test_claims_before_during_and_after_a_call(served, ask, client, call_id):
    claim, path = "/v1/calls/{id}/claim", "/v1/calls/{id}"
    ask("GET", path, call_id, status=404)
    ask("PUT", claim, call_id, body={"speaker": "nobody"}, status=404)
    assert ask("POST", claim, call_id, body="speaker=linda", status=202)["state"] == "expected"
    call = client.stream(call_id=call_id)
    call.push(speech("john"))
    assert served.call(call_id, lambda call: call["llr"])["speaker"] == "linda"
    ask("POST", f"{path}/enroll", call_id, body={"speaker": "linda"}, status=409)
    ask("PUT", claim, call_id, body={"speaker": "nobody"}, status=404)
    assert ask("PUT", claim, call_id, body={"speaker": "john"})["speaker"] == "john"
    assert [each["id"] for each in ask("GET", "/v1/calls", query="?state=live&search=JOH")["calls"]] == [call_id]
    ask("DELETE", path, call_id, status=204)
    served.assert_as_from_a_file(call_id, "john", speech("john"))
    assert ask("GET", path, call_id)["trail"][-1][1] == call.finish().llr
    ask("PUT", claim, call_id, body={"speaker": "john"}, status=409)


def test_prompts_are_issued_or_else_refused_by_name(served, ask, call_id):
    request = {"speaker": "john", "prompt": True}
    if served.engine.model.prompted is None:
        assert "phrase" in ask("POST", "/v1/prompts", status=422)["error"]
        for body in request, {"speaker": "john", "text": "1 2 3"}:
            assert "phrase" in ask("PUT", "/v1/calls/{id}/claim", call_id, body=body, status=422)["error"]
    else:
        assert len(ask("POST", "/v1/prompts")["text"].split()) == 6
        assert len(ask("PUT", "/v1/calls/{id}/claim", call_id, body=request, status=202)["text"].split()) == 6


def test_an_alert_reaches_the_stream_and_a_webhook_and_a_deletion_leaves_no_trace(served, ask, client, call_id):
    source = client.stream(call_id=f"{call_id}-source")
    source.push(speech("cori", 20))
    served.call(source.id, lambda call: call["points"] > 2)
    ask("POST", "/v1/calls/{id}/enroll", source.id, body={"speaker": "mallory", "watchlist": "fraud"})
    source.finish()
    wait_for(lambda: (probe := client.stream()) and (probe.push(speech("cori")), probe.finish())[1].matches)
    connection = http.client.HTTPConnection(*served.place("http"), timeout=20)
    connection.request("GET", "/v1/events")
    stream, events = connection.getresponse(), []
    call = client.stream("mallory", call_id=call_id)
    call.push(speech("cori"))
    call.finish()
    while not events or events[-1]["event"] != "call.ended":
        if (line := stream.readline()).startswith(b"data: ") and call_id.encode() in line:
            events.append(json.loads(line[6:]))
    connection.close()
    [alert] = [event for event in events if event["event"] == "alert"]
    assert (events[0]["event"], alert["speaker"], alert["watchlist"]) == ("call.started", "mallory", "fraud")
    assert alert in ask("GET", "/v1/alerts")["alerts"]

    deliveries = []
    while len(deliveries) < 2:
        headers, body = served.hooked.get(timeout=20)
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        digest = hmac.digest(base64.b64decode(HOOK_SECRET[6:]), signed, "sha256")
        assert headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"
        deliveries += [headers["webhook-id"]] * (json.loads(body) == alert)
    assert deliveries[0] == deliveries[1]

    served.claim(f"{call_id}-later", "mallory")
    served.engine.store.delete("mallory")
    wait_for(lambda: "mallory" not in json.dumps([ask("GET", "/v1/calls"), ask("GET", "/v1/alerts")]))
    assert (served.call(call_id)["reason"], served.call(call_id)["llr"]) == ("speaker deleted", None)
    ask("GET", "/v1/calls/{id}", f"{call_id}-later", status=404)
    assert not served.logged("mallory")


def test_the_signature_is_that_of_the_standard_webhooks_example():
    key, body = base64.b64decode(HOOK_SECRET[6:]), b'{"test": 2432232314}'
    assert (
        sign(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, body) == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
    )


def test_the_alert_rules_name_only_metrics_and_labels_that_exist(served, client):
    call = client.stream("linda")
    call.push(speech("linda"))
    call.finish()
    wait_for(lambda: ("spkstream_self_check_rate",) in metrics(served))
    rules, found = (Path(__file__).parents[2] / "deploy/prometheus/alerts.yaml").read_text(), metrics(served)
    for name, values in re.findall(r'(spkstream_\w+)(?:{\s*\w+=~?"(.*?)")?', rules):
        exported = {part for key in found if key[0] == name for part in key}
        assert {name, *filter(None, values.split("|"))} <= exported


def test_consent_is_kept_and_the_audit_log_pages(ask):
    speaker, audio = "/v1/speakers/{name}", clip("john", "enrol").read_bytes()
    ask("POST", speaker, "ana", query="?consent=", body=audio, status=400)
    ask("POST", speaker, "ana", query=f"?consent={quote('said «yes» & signed')}", body=audio)
    held = ask("GET", speaker, "ana")
    assert [(each["kind"], each["text"]) for each in held["consents"]] == [("consent", "said «yes» & signed")]
    ask("DELETE", speaker, "ana", status=204)
    query = f"?reference={held['reference']}&since=2020-01-01"
    first = ask("GET", "/v1/audit", query=f"{query}&limit=1")
    rest = ask("GET", "/v1/audit", query=f"{query}&before={first['entries'][0]['number']}")
    assert [(e["action"], e["speaker"]) for e in first["entries"]] == [("delete", None)]
    assert ([e["action"] for e in rest["entries"]], first["more"], rest["more"]) == (["consent", "enroll"], True, False)
    for bad in "action=fly", "since=soon", "limit=0":
        ask("GET", "/v1/audit", query=f"?{bad}", status=400)


def test_metrics_count_calls_and_carry_the_self_check(served, ask, client):
    key = "spkstream_calls_ended_total", "accept", "", "bus"
    before, checked = metrics(served).get(key, 0), ask("GET", "/v1/self-check")["calls"]
    call = client.stream("linda")
    call.push(speech("linda"))
    assert call.finish().decision == "accept"
    wait_for(lambda: ask("GET", "/v1/self-check")["calls"] > checked)
    now, report = metrics(served), ask("GET", "/v1/self-check")
    assert (now[key], now["spkstream_worker_ready", "0"]) == (before + 1, len(ask("GET", "/v1/workers")["workers"]))
    assert (now["spkstream_self_check_trials",], now["spkstream_self_check_rate",]) == (
        report["trials"],
        report["rate"],
    )


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Host": "evil.example", "Origin": "http://evil.example"}, 403),
        ({"Host": "127.0.0.1.evil.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "localhost:8570", "Origin": "http://localhost:8570", "Sec-Fetch-Site": "same-origin"}, 202),
        ({"Host": "voice.example.com", "Origin": "https://voice.example.com"}, 202),
    ],
)
def test_another_web_site_cannot_drive_the_api(served, call_id, headers, status):
    assert served.ask("POST", f"/v1/calls/{call_id}/claim", "speaker=john", **headers)[0] == status


def test_nor_can_it_pass_a_post_off_as_a_message_on_the_bus(served):
    status, answer = msgpack.packb({"v": 1, "type": "status"}), b""
    with (
        socket.create_connection(("127.0.0.1", int(served.addresses["bus"].rpartition(":")[2])), 5) as link,
        suppress(ConnectionResetError),
    ):
        link.sendall(b"POST /".ljust(81, b"x") + bytes([len(status) + 1, 0]) + status)
        while b"ready" not in answer and (more := link.recv(4096)):
            answer += more
    assert b"ready" not in answer


def test_damaged_bodies_get_clear_errors(served, call_id):
    chance, upload = random.Random(6), form((b"a.ul", bytes(40)))
    odd = [b'{"speaker": "\\ud800"}', b"[" * 50_000, b"[]", b'{"speaker": NaN}', bytes(70_000)]
    for body in odd + [damaged(b'{"speaker": "john", "prompt": false}', chance) for _ in range(60)]:
        assert served.ask("PUT", f"/v1/calls/{call_id}/claim", body)[0] in (202, 400, 404, 413), body
    for body in (damaged(upload["body"], chance) for _ in range(60)):
        assert served.ask("POST", "/v1/identify", body, **{"Content-Type": upload["Content-Type"]})[0] in (
            200,
            400,
            422,
        )


def clerk_of(served):
    [clerk] = [
        child for child in psutil.Process(served.process.pid).children() if "spkstream.bus.jobs" in child.cmdline()
    ]
    return clerk


def test_the_clerk_yields_to_live_calls_and_is_spared_ctrl_c(served):
    clerk, server = clerk_of(served), psutil.Process(served.process.pid)

    assert clerk.nice() > server.nice()
    assert os.getsid(clerk.pid) == os.getsid(server.pid)  # Linux weighs niceness only within a session.
    assert os.getpgid(clerk.pid) != os.getpgid(server.pid)


def test_a_killed_clerk_is_replaced(served, ask):
    os.kill(clerk_of(served).pid, signal.SIGKILL)
    [line] = wait_for(lambda: served.logged("clerk lost"))
    served.log.remove(line)
    assert ask("GET", "/v1/self-check")["target"] == 0.01

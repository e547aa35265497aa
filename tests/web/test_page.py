"""The live page in Chromium."""

import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from spkstream.bus.client import Client
from spkstream.demo_clips import clip
from tests.serving import serving, speech, wait_for

BROWSER = os.environ.get("SPKSTREAM_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs chromium")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(served):
    soundfile.write(microphone := served.folder / "microphone.wav", speech("linda", 20), 8000)
    options = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream", "--disable-gpu"]
    options.append("--host-resolver-rules=MAP rebound.example 127.0.0.1")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=BROWSER, args=[*options, f"--use-file-for-fake-audio-capture={microphone}"]
        )
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def page(browser, served):
    opened, faults = browser.new_page(), []
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("request", lambda request: request.url.startswith(served.url) or faults.append(request.url))
    opened.goto(served.url)
    yield opened
    opened.close()
    assert faults == []


@pytest.fixture(scope="module")
def other_site():
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<body>another site")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site:
        threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
        yield site.server_port
        site.shutdown()


_TRY_EVERYTHING = """async (api) => {
  const tried = (promise) => promise.then(() => "allowed", () => "blocked");
  const add = (tag, fields) => document.body.appendChild(Object.assign(document.createElement(tag), fields));
  const loaded = (tag, fields) => new Promise((onload, onerror) => add(tag, { onload, onerror, ...fields }));
  const claim = `${api}/v1/calls/driven/claim`, credentials = "include";
  await tried(fetch(claim, { method: "POST", mode: "no-cors", body: "speaker=john", credentials }));
  const sink = add("iframe", { name: "sink" }), form = add("form", { action: claim, method: "POST", target: "sink" });
  form.append(Object.assign(document.createElement("input"), { name: "speaker", value: "john" }));
  await new Promise((onload) => { sink.onload = onload; form.submit(); });
  await loaded("iframe", { src: `${api}/` });
  return Promise.all([
    fetch(claim, { method: "PUT", body: '{"speaker": "john"}', credentials }),
    fetch(`${api}/v1/speakers`, { credentials }),
    loaded("script", { src: `${api}/page.js` }),
    loaded("img", { src: `${api}/icon.svg` }),
    new Promise((onopen, onerror) => Object.assign(new EventSource(`${api}/v1/events`), { onopen, onerror })),
  ].map(tried));
}"""


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"], ids=["another site", "another port"])
def test_another_page_can_neither_drive_nor_read_nor_frame_the_api(browser, served, other_site, host):
    with browser.new_page() as other:
        other.goto(f"http://{host}:{other_site}")
        assert other.evaluate(_TRY_EVERYTHING, served.url) == ["blocked"] * 5
        assert [frame.locator("#calls").count() for frame in other.frames] == [0, 0, 0]
        assert served.ask("GET", "/v1/calls/driven")[0] == 404
        other.evaluate("(url) => location.assign(url)", served.url)
        expect(other.locator("#workers")).to_contain_text("pid")


def test_a_name_that_points_at_loopback_reaches_nothing(browser, served):
    with browser.new_page() as rebound:
        assert rebound.goto(served.url.replace("127.0.0.1", "rebound.example")).status == 403


def test_another_page_cannot_open_a_call_on_a_websocket_tap_that_has_no_token(browser, other_site, tmp_path):
    (config := tmp_path / "server.toml").write_text(
        'store = "a.db"\nspare_workers = 0\nwebsocket.listen = "127.0.0.1:0"'
    )
    script = """(url) => new Promise((done) => Object.assign(
        new WebSocket(url), { onopen: () => done("open"), onerror: () => done("refused") }))"""
    with serving(config) as own, browser.new_page() as other:
        other.goto(f"http://localhost:{other_site}")
        for host in "127.0.0.1", "rebound.example":
            assert other.evaluate(script, f"ws://{host}:{own.place('websocket')[1]}/pcm?id=a&rate=8000") == "refused"
        wait_for(lambda: len(own.logged('"handshake"')) == 2)


def test_the_page_shows_what_a_tokens_roles_allow_and_lends_the_token_to_no_other_site(browser, secured, other_site):
    for role, shown in ("monitor", ["Workers"]), ("agent", ["Calls", "Alerts", "Enrol or verify"]):
        password = {"username": "", "password": secured.tokens[role]}
        with browser.new_page(http_credentials=password, ignore_https_errors=True) as own:
            own.goto(secured.url)
            expect(own.locator("#token")).to_have_text(f"{role}: {role}")
            expect(own.locator("h2:visible")).to_have_text(shown)
            expect(own.locator("#trouble")).to_be_empty()
            own.goto(f"http://localhost:{other_site}")
            with own.expect_response(lambda response: response.request.method == "POST" and response.status == 403):
                assert own.evaluate(_TRY_EVERYTHING, secured.url) == ["blocked"] * 5
    assert secured.ask("admin", "GET", "/v1/calls/driven")[0] == 404


def test_enrol_verify_and_erase_with_a_name_that_looks_like_markup(page, served):
    name = "<img src=x onerror=alert(1)>"
    page.click("#verify")
    expect(page.locator("#outcome")).to_have_text("Give the speaker's name.")
    page.fill("#name", name)
    page.set_input_files("#file", clip("john", "enrol"))
    page.fill("#consent", "signed form 7")
    page.click("#enroll")
    expect(page.locator("#outcome")).to_contain_text(f"Enrolled {name}")
    assert served.engine.store.speaker(name).consents[0].text == "signed form 7"
    page.set_input_files("#file", clip("cori", "call"))
    page.click("#verify")
    expect(page.locator("#outcome")).to_have_text(re.compile("^reject"))
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_label(f"Erase {name}").click()
    expect(page.locator("#speakers li")).to_have_count(3)
    assert page.locator("main img").count() == 0


def test_verify_from_the_microphone(page):
    page.fill("#name", "linda")
    page.click("#record")
    expect(page.locator("#recorded")).to_have_text(re.compile(r"Recording, ([4-9]|\d\d) s"))
    page.click("#verify")
    expect(page.locator("#outcome")).to_have_text(re.compile("^accept"))


def test_one_call_among_2000_is_found_and_shows_its_evidence_and_its_alert(page, served):
    with Client(served.addresses["bus"]) as client:
        call = client.stream("john", call_id="the-one")
        call.push(speech("john", 20))
        for number in range(1, 2001):
            client.connection.send("open", call=number, encoding="ulaw")
        for voice in ("linda", "linda"):
            call.push(speech(voice, 20))
        expect(page.locator("#count-live")).to_have_text("2,001")
        expect(page.locator("#calls tr")).to_have_count(100)
        page.fill("#search", "the-one")
        expect(page.locator("#calls tr")).to_have_count(1)
        expect(page.locator("#calls tr")).to_contain_text("voice changed")
        assert len(page.locator("#calls polyline").get_attribute("points").split()) > 3
        expect(page.locator("#alerts")).to_contain_text("Accept of john withdrawn")
        expect(page.locator("#workers")).to_contain_text("% CPU")

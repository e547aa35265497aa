"""One real `spkstream serve`, with every tap, for the tests of the taps and of HTTP. All of it is on loopback."""

import http.client
import json
import os
import queue
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest

from spkstream import Engine
from spkstream.audio import g711, read_audio
from spkstream.bus.address import split_address
from spkstream.demo_clips import VOICES, clip

TAP_TOKEN, TWILIO_TOKEN, TWILIO_URL = "a-token-for-the-tests", "12345", "wss://example.com/media"
HOOK_SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


@cache
def speech(voice, seconds=7):
    return read_audio(clip(voice, "call"))[: seconds * 8000]


def ulaw(voice, seconds=7):
    return g711.encode_ulaw(speech(voice, seconds)).tobytes()


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


class Served:
    def __init__(self, process, engine):
        self.process, self.engine, self.log = process, engine, []
        self.hooked = queue.SimpleQueue()
        threading.Thread(target=lambda: self.log.extend(iter(process.stderr.readline, "")), daemon=True).start()
        wait_for(lambda: self.logged('"event": "ready"') or process.poll() is not None, 600)
        assert process.poll() is None, self.log
        self.addresses = json.loads(self.logged('"event": "ready"')[0])
        self.url = self.addresses["http"]

    def logged(self, text):
        return [line for line in self.log if text in line]

    def place(self, tap):
        return split_address(self.addresses[tap].removeprefix("http://"))

    def ask(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection(*self.place("http"), timeout=60)
        try:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
            response = connection.getresponse()
            content = response.read()
            return response.status, json.loads(content) if "json" in response.getheader("Content-Type", "") else content
        finally:
            connection.close()

    def claim(self, call_id, speaker):
        status, call = self.ask("PUT", f"/v1/calls/{quote(call_id, safe='')}/claim", {"speaker": speaker})
        assert status in (200, 202), call
        return call

    def call(self, call_id, until=lambda call: call["final"]):
        def look():
            status, call = self.ask("GET", f"/v1/calls/{quote(call_id, safe='')}")
            return status == 200 and until(call) and call

        return wait_for(look, 30)

    def assert_as_from_a_file(self, call_id, name, audio, sample_rate=8000):
        """The audio is samples, mu-law bytes or a path."""
        if isinstance(audio, bytes):
            audio = g711.ULAW[[*audio]]
        expected = self.engine.verify(name, audio, sample_rate=sample_rate)
        call = self.call(call_id)
        assert expected.llr is not None
        assert (call["decision"], call["speaker"]) == (expected.decision, name), call
        assert call["audio_seconds"] == pytest.approx(expected.audio_seconds)
        assert call["llr"] == pytest.approx(expected.llr, abs=1e-3)


def start(*arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SPKSTREAM_")}
    command = [sys.executable, "-m", "spkstream", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)


@contextmanager
def serving(config, engine=None):
    options = ["--config", config, "--workers", "1", "--bus", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    with start("serve", *options) as process:
        try:
            served = Served(process, engine)
            yield served
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()
    assert not served.logged("Traceback") + served.logged('"error"')


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    folder, hooked, failed = tmp_path_factory.mktemp("served"), queue.SimpleQueue(), set()

    class Receiver(BaseHTTPRequestHandler):
        """Fails each event's first delivery."""

        def do_POST(self):
            hooked.put((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204 if self.headers["webhook-id"] in failed else 500)
            failed.add(self.headers["webhook-id"])
            self.end_headers()

        def log_message(self, *_):
            pass

    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -days 2"
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *certificate.split(), *names], cwd=folder, check=True, capture_output=True)
    with Engine(folder / "voices.db") as engine, ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.05], daemon=True).start()
        (config := folder / "server.toml").write_text(f"""
            store = "voices.db"
            allow = ["127.0.0.1"]
            hosts = ["voice.example.com"]
            tick_ms = 10
            idle_seconds = 4
            drain_seconds = 0
            spare_workers = 0
            failed_attempts = 0
            upload_megabytes = 2
            tls = {{certificate = "cert.pem", key = "key.pem"}}
            rtp = {{listen = "127.0.0.1:0", codecs = ["asterisk"], idle_seconds = 1.5}}
            audiosocket = {{listen = "127.0.0.1:0"}}
            siprec = {{listen = "127.0.0.1:0", tls_listen = "127.0.0.1:0"}}
            [websocket]
            listen = "127.0.0.1:0"
            tls = true
            token = "{TAP_TOKEN}"
            twilio_auth_token = "{TWILIO_TOKEN}"
            twilio_url = "{TWILIO_URL}"
            [[webhooks]]
            url = "http://127.0.0.1:{receiver.server_port}/hook"
            secret = "{HOOK_SECRET}"
            events = ["alert"]
            retry_seconds = [0.05]
        """)
        for voice in VOICES:
            engine.enroll(voice, clip(voice, "enrol"))
        try:
            with serving(config, engine) as running:
                running.folder, running.hooked = folder, hooked
                yield running
        finally:
            receiver.shutdown()


@pytest.fixture
def call_id():
    return str(uuid.uuid4())

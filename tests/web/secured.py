"""A server that runs on what `spkstream keys` makes, with a token for each role."""

import http.client
import json
import ssl

import pytest

from spkstream.bus.http_settings import ROLES
from spkstream.cli.key_folder import KeyFolder
from tests.serving import serving


@pytest.fixture(scope="package")
def secured(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured") / "keys"
    made = cli("keys", folder, "--host", "Voice.Example.com")
    assert made.returncode == 0, made.stderr
    keys = KeyFolder(folder)
    tokens = {"admin": made.stdout.strip()} | {role: keys.add_token(role, [role]) for role in ROLES if role != "admin"}
    keys.settings.write_text(f'store = "voices.db"\nspare_workers = 0\n{keys.settings.read_text()}')
    trust = ssl.create_default_context(cafile=folder / "tls.crt")
    with serving(keys.settings) as server:

        def connect():
            return http.client.HTTPSConnection(server.url.removeprefix("https://"), context=trust, timeout=60)

        def ask(who, method, path, body=None, **headers):
            """`who` is a role, a token, or None. A 200 from the event stream is not read."""
            headers |= {"Authorization": f"Bearer {tokens.get(who, who)}"} if who else {}
            (connection := connect()).request(method, path, json.dumps(body) if type(body) is dict else body, headers)
            try:
                response = connection.getresponse()
                is_json = "json" in response.getheader("Content-Type", "")
                return response.status, json.load(response) if is_json else response.headers
            finally:
                connection.close()

        server.keys, server.folder, server.tokens, server.connect, server.ask = keys, folder, tokens, connect, ask
        yield server
    assert not [token for token in tokens.values() if server.logged(token)]

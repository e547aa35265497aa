"""The files in deploy/, by their own validators and against the real commands and settings."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from spkstream.bus.settings import read_settings
from spkstream.cli.key_folder import KeyFolder
from spkstream.cli.main import build_app

DEPLOY = Path(__file__).parents[2] / "deploy"
UNITS = sorted(DEPLOY.glob("*.service"))
OBJECTS = [each for path in DEPLOY.glob("kubernetes/*.yaml") for each in yaml.safe_load_all(path.read_text())]
PODS = [each["spec"]["template"]["spec"] for each in OBJECTS if each["kind"] == "Deployment"]


def run(program, *arguments, **options):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_systemd_takes_the_units_and_finds_them_little_exposed(tmp_path):
    for unit in UNITS:
        text = unit.read_text().replace("/opt/spkstream/bin/spkstream", sys.executable)
        (copy := tmp_path / unit.name).write_text(text)
        assert unit.name not in run("systemd-analyze", "verify", copy).stderr
        run("systemd-analyze", "security", "--offline=true", "--threshold=25", copy)


def test_each_alert_rule_has_tests_and_passes_them():
    folder = DEPLOY / "prometheus"
    rules, tests = ((folder / name).read_text() for name in ("alerts.yaml", "alerts.test.yaml"))
    assert {*re.findall(r"alert: (\w+)", rules)} == {*re.findall(r"alertname: (\w+)", tests)}
    run("promtool", "test", "rules", "alerts.test.yaml", cwd=folder)


def test_compose_takes_its_file():
    environment = os.environ | {"POSTGRES_PASSWORD": "a password"}
    done = run("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json", env=environment)
    services = json.loads(done.stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_the_manifests_fit_the_kubernetes_schemas_and_mount_keys_that_exist(tmp_path):
    for each in OBJECTS:
        kubernetes_validate.validate(each, "1.30", strict=True)
    KeyFolder(tmp_path).create([])
    for pod in PODS:
        paths = [item["path"] for item in pod["volumes"][0]["secret"]["items"]]
        assert all((tmp_path / path).is_file() for path in paths)
        assert ("gateway.key_secret" in paths) == (pod["containers"][0]["name"] == "gateway")


def test_every_command_line_and_settings_file_is_one_that_spkstream_takes():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].values()
    lines = [shlex.split(re.search("ExecStart=(.*)", unit.read_text())[1])[1:] for unit in UNITS]
    lines += [service["command"] for service in services if "command" in service]
    lines += [pod["containers"][0]["args"] for pod in PODS]
    commands = typer.main.get_command(build_app()).commands
    for name, *arguments in lines:
        assert commands[name].make_context(name, arguments).params["config"]
    assert len(lines) == 7
    assert read_settings(DEPLOY / "spkstream.toml").workers == 2

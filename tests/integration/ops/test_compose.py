"""No engine runs in CI, so this holds the deployment files to the CLI and to Compose's own parser."""

import inspect
import json
import re
import shutil
import subprocess
from pkgutil import resolve_name

import pytest
import typer
import yaml

from doubtline.connectors.vllm import Tap, variables
from doubtline.ops import cli
from doubtline.ops.services import broker
from doubtline.ops.settings import Settings
from helpers.talk import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text()
OURS = "worker", "feed", "alerts", "export", "guard"


@pytest.fixture(scope="module")
def services():
    own = ROOT / ".tools" / "compose" / "bin" / "docker-compose"
    compose = shutil.which(own) or shutil.which("docker-compose")
    command = [*([compose] if compose else ["docker", "compose"]), "--profile", "*", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


def test_commands_exist(services):
    commands = typer.main.get_command(cli.app).commands
    for name, *flags in (*(services[each]["command"] for each in OURS), json.loads(DOCKERFILE.split("CMD ")[-1])):
        port = commands[name].make_context(name, flags).params["port"]
        assert port == services[name]["ports"][0]["target"]
        assert f":{port}/healthz" in services[name]["healthcheck"]["test"][-1]
    *_, flag, middleware = services["vllm"]["command"]
    assert (flag, resolve_name(middleware)) == ("--middleware", Tap)


def test_variables_exist(services):
    names = {name for each in (*OURS, "vllm") for name in services[each]["environment"]}
    names |= set(re.findall(r"(\w+)=/", DOCKERFILE))
    ours = {name.removeprefix("DOUBTLINE_").lower() for name in names if name.startswith("DOUBTLINE_")}
    assert {"kafka", "home"} <= ours <= Settings.names()
    assert {name for name in names if name.startswith("VLLM_")} == set(
        re.findall(r"VLLM_\w+", inspect.getsource(variables))
    )
    for name in (*OURS, "vllm"):
        address = services[name]["environment"]["DOUBTLINE_KAFKA"]
        assert f"//{address}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_services_are_pinned_checked_unprivileged_and_on_loopback(services):
    assert services["kafka"]["image"] == f"apache/kafka:{broker.VERSION}"
    stages = {stage.split()[2]: stage for stage in DOCKERFILE.split("FROM ")[1:]}
    for service in services.values():
        assert service["healthcheck"]["test"]
        assert {each["type"] for each in service["volumes"]} == {"volume"}
        assert {each["host_ip"] for each in service["ports"]} == {"127.0.0.1"}
        if "build" in service:
            assert re.match(r"\S+:v?\d+\.\d+\.\d+.*\nUSER [1-9]", stages[service["build"]["target"]], re.S)
    assert "published" not in services["worker"]["ports"][0], "a fixed port would stop it from scaling"
    assert services["vllm"]["profiles"] == ["gpu"]
    assert services["vllm"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_prometheus_scrapes_each_service_and_grafana_finds_its_files(services):
    def read(name):
        return yaml.safe_load((ROOT / "ops" / "deploy" / name).read_text())

    jobs = read("prometheus.yml")["scrape_configs"]
    targets = [target for job in jobs for each in job.get("static_configs", ()) for target in each["targets"]]
    targets += [f"{each['names'][0]}:{each['port']}" for job in jobs for each in job.get("dns_sd_configs", ())]
    assert set(targets) == {f"{name}:{services[name]['ports'][0]['target']}" for name in OURS}
    assert services["prometheus"]["profiles"] == services["grafana"]["profiles"] == ["monitoring"]
    [source], [provider] = read("grafana-datasource.yml")["datasources"], read("grafana-provider.yml")["providers"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    assert f"{provider['options']['path']}/doubtline.json" in [
        each["target"] for each in services["grafana"]["configs"]
    ]

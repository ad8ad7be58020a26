import json
import re
import shutil
import signal
import subprocess
from contextlib import closing, contextmanager, suppress

import httpx
import yaml
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from doubtline.streams.engines.metrics import MOST_GROUPS, OTHER, VerdictMetrics
from helpers.live import Services, eventually
from helpers.moderation import exchange, good
from helpers.ports import free_port
from helpers.talk import ROOT, bot, user

DEPLOY = ROOT / "ops" / "deploy"
RULE = '[[rules]]\nname = "{}"\nkind = "severe"\nrisk = 0.5\n'


def test_groups_are_bounded_and_an_idle_one_gives_up_its_place():
    now, registry = 0, CollectorRegistry()
    metrics, verdict = VerdictMetrics(registry, lambda: now), good("c")[1]
    metrics.label = "tenant"

    def count(name, model, label, **more):
        return registry.get_sample_value(
            f"doubtline_{name}_total", {"origin": "live", "model": model, "label": label, **more}
        )

    for number in range(3 * MOST_GROUPS):
        metrics.count(replace(verdict, model=f"m{number}", labels={"tenant": "acme", "user": str(number)}))
    metrics.count(replace(verdict, model="m0", labels={"tenant": "acme"}, stage="moderator", revision=2))
    assert (count("answers", "m0", "acme", decision="ALLOW"), count("answers", "m0", "acme", decision="BLOCK")) == (
        1,
        0,
    )
    assert count("answers", OTHER, OTHER, decision="ALLOW") == 2 * MOST_GROUPS
    now = 7200
    metrics.count(exchange("c", bot("The late fee is $40.", context=["The late fee is $40."]), model="new")[1])
    metrics.count(exchange("c", bot("Canberra was founded in 1913."), model="new")[1])
    assert (count("claims", "new", ""), count("claims_checked", "new", ""), count("claims", "m0", "acme")) == (
        2,
        1,
        None,
    )
    samples = [each for family in registry.collect() for each in family.samples if each.name.endswith("_total")]
    assert len(samples) == 5 * (MOST_GROUPS + 1)


@contextmanager
def prometheus(folder, ports):
    """The real one, with the shipped configuration, pointed at these ports."""
    program = shutil.which(ROOT / ".tools/prometheus/usr/bin/prometheus") or shutil.which("prometheus")
    assert program, "Prometheus is not on PATH; `make test` fetches it"
    config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "1s"
    for job in config["scrape_configs"]:
        job.pop("dns_sd_configs", None)
        job["static_configs"] = [{"targets": [f"127.0.0.1:{ports[job['job_name'].removeprefix('doubtline-')]}"]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "guard-key").write_text("secret")
    address = f"127.0.0.1:{free_port()}"

    def query(text):
        assert process.poll() is None, "Prometheus ended"
        with suppress(httpx.TransportError):
            response = client.get(f"http://{address}/api/v1/query", params={"query": text})
            assert response.status_code in (200, 503), response.text  # 503 while it starts
            found = response.json()["data"]["result"] if response.is_success else []
            return [each for each in found if each["value"][1] != "NaN"]
        return []

    command = [program, f"--web.listen-address={address}", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
    with httpx.Client() as client, subprocess.Popen(command, cwd=folder) as process:
        try:
            yield query
        finally:
            process.kill()


def test_prometheus_has_data_for_each_panel_and_the_services_reload(cluster, guards, tmp_path):
    policy, rules = tmp_path / "policy.toml", tmp_path / "rules.toml"
    policy.write_text("block_at = 0.5")
    rules.write_text(RULE.format("Before"))
    guard = guards.start("--policy", policy, guard_key="secret", metrics_label="tenant")
    with closing(Services("up", tmp_path)) as group:
        up = group.start("--demo", "--policy", policy, alert_rules=rules, export_json_topic=cluster.topic("json"))
        try:
            _check_dashboard(up, guard, tmp_path)
            _check_reloading(up, guard, policy, rules)
        finally:
            up.send_signal(signal.SIGINT)
            up.wait(90)


def _checked(guard):
    body = {"messages": [user("Fee?"), bot("The late fee is $75.", context=["The late fee is $40."])]}
    headers = {"X-Doubtline-Key": "secret"}
    return httpx.post(
        f"{guard.url}/v1/check", json=body | {"labels": {"tenant": "guarded"}}, headers=headers, timeout=60
    ).json()


def _check_dashboard(up, guard, folder):
    def ports():
        return dict(re.findall(r"(?m)^(\w+) *\|.* metrics are at http://127.0.0.1:(\d+)", up.log.read_text()))

    eventually(lambda: len(ports()) == 3, "the worker, the alerts and the export start")
    guard.ready()
    _checked(guard)
    dashboard = json.loads((DEPLOY / "dashboard.json").read_text())
    values = {"$model": ".*", "$label": ".*", "$__rate_interval": "1m", "$__range": "1h"}
    with prometheus(folder, ports() | {"feed": up.port, "guard": guard.port}) as query:
        eventually(lambda: len(query("up == 1")) == 5, "every service scraped")
        for target in (each for panel in dashboard["panels"] for each in panel["targets"]):
            text = re.sub(r"\$\w+", lambda found: values[found.group()], target["expr"])
            eventually(lambda text=text: query(text), text)
            series = eventually(lambda text=text: query(text.partition(" or ")[0]), text)  # with no fallback to 0
            assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= {
                k for s in series for k in s["metric"]
            }
        labels = {"shop", "travel", "helpdesk", "guarded"}
        eventually(
            lambda: {each["metric"]["label"] for each in query("doubtline_answers_total")} == labels, "each label"
        )
        eventually(lambda: query('doubtline_consumer_lag_records{job="doubtline-feed"}'), "the feed's metrics")


def _check_reloading(up, guard, policy, rules):
    def wait_for(service, text):
        eventually(lambda: text in service.log.read_text(), text)

    before = _checked(guard)
    wait_for(up, "Before firing")
    policy.write_text("block = maybe")
    rules.write_text(RULE.format("After") + 'sinks = ["slack"]')
    for service, name in ((guard, "policy"), (up, "policy"), (up, "alert rules")):
        wait_for(service, f"kept the old {name} in force")
    assert (_checked(guard)["policy"], before["decision"]) == (before["policy"], "BLOCK")
    policy.write_text("block = false")
    rules.write_text(RULE.format("After"))
    for service, text in ((guard, "Reloaded the policy"), (up, "Before resolved"), (up, "After firing")):
        wait_for(service, text)
    after = _checked(guard)
    assert (after["decision"], after["policy"] == before["policy"]) == ("HUMAN_IN_THE_LOOP", False)

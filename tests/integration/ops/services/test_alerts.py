import shutil
import subprocess
import time
from contextlib import suppress

import httpx
import pytest
import standardwebhooks
from msgspec.structs import replace

from helpers.live import eventually, send
from helpers.moderation import exchange
from helpers.ports import free_port
from helpers.talk import ROOT

SEVERE = '[[rules]]\nname = "Severe"\nkind = "severe"\nrisk = 0.5\nby = ["conversation"]\nwindow = "{}"\nhold = "0s"\n'


@pytest.fixture
def alertmanager(tmp_path, receiver):
    """The real one, which tells `receiver` of each alert."""
    names = ROOT / ".tools/alertmanager/usr/bin/prometheus-alertmanager", "prometheus-alertmanager", "alertmanager"
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "Alertmanager is not on PATH; `make test` fetches it"
    (tmp_path / ".usr").symlink_to(ROOT / ".tools/alertmanager/usr")
    (tmp_path / "am.yml").write_text(
        "route: {receiver: test, group_by: ['...'], group_wait: 0s, group_interval: 1s}\n"
        f"receivers: [{{name: test, webhook_configs: [{{url: '{receiver.url}/paged'}}]}}]\n"
    )
    address = f"127.0.0.1:{free_port()}"
    flags = [
        "--config.file=am.yml",
        "--storage.path=am",
        f"--web.listen-address={address}",
        "--cluster.listen-address=",
    ]

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/-/ready").is_success

    with subprocess.Popen([program, *flags], cwd=tmp_path) as process:
        try:
            eventually(is_ready, "Alertmanager start")
            yield f"http://{address}"
        finally:
            process.kill()


def test_a_real_alertmanager_shows_an_alert_fire_and_resolve(cluster, alerters, alertmanager, receiver, tmp_path):
    (tmp_path / "rules.toml").write_text(SEVERE.format("1h"))
    alerters.start("--rules", "rules.toml", "--alertmanager", alertmanager, feed_url="https://feed.example/").ready()
    _, verdict = exchange("c 🎉")
    send(cluster, [verdict], "verdicts")
    [alert] = eventually(lambda: httpx.get(f"{alertmanager}/api/v2/alerts").json(), "it fire")
    assert (alert["labels"]["conversation"], alert["status"]["state"]) == ("c 🎉", "active")
    assert alert["generatorURL"].startswith(f"https://feed.example/?origin=live&sort=newest&item={verdict.id}")
    assert "$75" not in str(alert)
    eventually(lambda: receiver.taken("/paged"), "it page")
    send(cluster, [replace(verdict, id="dismissed", stage="moderator", revision=2, decision="ALLOW")], "verdicts")
    eventually(lambda: len(receiver.taken("/paged")) > 1, "it resolve")
    assert [each.json["status"] for each in receiver.taken("/paged")] == ["firing", "resolved"]
    assert httpx.get(f"{alertmanager}/api/v2/alerts").json() == []


def test_kill_9_loses_no_alert_and_fires_none_twice(cluster, alerters, receiver, tmp_path):
    (tmp_path / "rules.toml").write_text(SEVERE.format("2s"))
    flags = "--rules", "rules.toml", "--webhook", f"{receiver.url}/hook"
    receiver.otherwise["/hook"] = 500
    for name, lives in (("unread", 0), ("uncommitted", 0.3), ("undelivered", 5)):
        service = alerters.start(*flags).ready()
        send(cluster, [exchange(name)[1]], "verdicts")
        time.sleep(lives)
        service.kill()
        service.wait()
    send(cluster, [exchange("while down")[1], exchange("history", origin="replay")[1]], "verdicts")
    time.sleep(3)  # longer than the window
    del receiver.otherwise["/hook"]
    alerters.start(*flags)

    def told():
        alerts = [alert for each in receiver.taken("/hook") for alert in each.json["data"]["alerts"]]
        return sorted(((each["group"]["conversation"], each["status"]) for each in alerts), key=lambda each: each[0])

    eventually(lambda: ("while down", "resolved") in told(), "the last one resolve")
    names = "uncommitted", "undelivered", "unread", "while down"
    assert told() == [(name, status) for name in names for status in ("firing", "resolved")]


def test_lag_is_of_live_records_and_ends_when_a_worker_comes(cluster, alerters, workers, receiver, tmp_path):
    (tmp_path / "rules.toml").write_text('[[rules]]\nname = "Lag"\nkind = "lag"\nabove = "60s"\nhold = "0s"\n')
    send(cluster, [exchange("history", origin="replay")[0]], age=9000)
    send(cluster, [exchange("live")[0]], age=600)
    alerters.start("--rules", "rules.toml", "--webhook", f"{receiver.url}/hook")
    [alert] = eventually(lambda: receiver.taken("/hook"), "it fire")[0].json["data"]["alerts"]
    assert alert["group"] == {"group": "claims"}
    assert alert["summary"] in [f"A live record has waited {each}m, among 2" for each in (10, 11)]
    workers.start()
    eventually(lambda: receiver.taken("/hook")[-1].json["type"] == "alert.resolved", "it resolve")


def test_a_sample_goes_to_each_sink_with_no_broker(doubtline, receiver, alertmanager, tmp_path, monkeypatch):
    monkeypatch.setenv("DOUBTLINE_HOME", str(tmp_path))
    monkeypatch.setenv("DOUBTLINE_SLACK", f"{receiver.url}/secret-path")
    receiver.otherwise["/secret-path"] = 404
    run = doubtline("alerts", "--test", "--webhook", f"{receiver.url}/hook", "--alertmanager", alertmanager)
    assert (run.returncode, "slack: HTTP 404" in run.stderr, "secret-path" in run.stderr) == (2, True, False)
    assert run.stdout == "webhook took the sample.\nalertmanager took the sample.\n"
    [sample] = receiver.taken("/hook")
    verifier = standardwebhooks.Webhook((tmp_path / "alerts" / "webhook-secret").read_text().strip())
    assert verifier.verify(sample.body, sample.headers)["data"]["rule"] == "Doubtline test"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--rules", "rules.toml"], "goes to slack, and no such sink is set"),
        (["--rules", "absent.toml"], "absent.toml: No such file"),
        (["--webhook", "127.0.0.1/hook"], "not an http:// or https:// URL"),
        (["--test"], "no sink is set"),
    ],
)
def test_what_cannot_start_says_why(doubtline, tmp_path, arguments, cause):
    (tmp_path / "rules.toml").write_text(SEVERE.format("1m") + 'sinks = ["slack"]')
    run = doubtline("alerts", *arguments)
    assert (run.returncode, cause in run.stderr) == (2, True), run.stderr

import json

import httpx

from helpers.live import eventually, requests, send
from helpers.talk import bot, user

TURNS = user("Can I send it back?"), bot("Clothing can be returned within 30 days of delivery.")


def listed(doubtline, *command):
    return [json.loads(line) for line in doubtline("knowledge", *command, "--json").stdout.splitlines()]


def test_from_files_to_cited_verdicts_to_q_values(doubtline, log, tmp_path, monkeypatch):
    (docs := tmp_path / "docs").mkdir()
    (docs / "returns.md").write_text("# Returns\nClothing can be returned within 14 days of delivery.")
    (docs / "hours.txt").write_text("The shop opens at 9 am.\x1b[2J")
    (docs / "logo.png").write_bytes(b"\x89PNG")
    (docs / "old.txt").write_bytes("Магазин открыт каждый день.".encode("cp1251"))
    added = doubtline("knowledge", "add", "docs")
    assert (added.returncode, "with --encoding" in added.stderr, "2 files added" in added.stdout) == (1, True, True)
    named = doubtline("knowledge", "add", "docs/old.txt", "--encoding=cp1251", "--fast", "--knowledge=other.db")
    assert (named.returncode, "1 file added" in named.stdout) == (0, True)
    monkeypatch.setenv(*added.stdout.split()[-1].split("="))
    assert "hours.txt#" in (shown := doubtline("knowledge", "search", "business", "times", "--limit", 1).stdout)
    assert "\x1b" not in shown

    monkeypatch.setenv("DOUBTLINE_FAST", "1")
    assert "knowledge returns.md#" in doubtline("replay", path := log({"id": "a", "messages": TURNS})).stdout
    (docs / "returns.md").write_text(f"# Returns\n{TURNS[1]['content']}")
    assert "1 file replaced, 1 file unchanged" in doubtline("knowledge", "add", "docs").stdout
    [hit] = listed(doubtline, "search", "clothing")
    replays = [doubtline("replay", log({"id": "b", "messages": TURNS}), "--out", "-").stdout for _ in range(2)]
    assert (replays[0], json.loads(replays[0])["sources"][0]["id"]) == (replays[1], hit["id"])
    assert "Version 1: 1 rose and 0 fell" in doubtline("knowledge", "consolidate").stdout
    assert [(each["id"], each["q_value"]) for each in listed(doubtline, "stats")] == [(hit["id"], 0.55)]
    assert hit["id"] in doubtline("knowledge", "stats").stdout
    assert doubtline("replay", path, "--out", "-").stdout != replays[0]
    monkeypatch.setenv("DOUBTLINE_KNOWLEDGE_VERSION", "0")
    assert doubtline("replay", path, "--out", "-").stdout == replays[0]

    (docs / "returns.md").unlink()
    assert doubtline("knowledge", "remove", "").returncode == 2
    removed = doubtline("knowledge", "remove", "docs/returns.md", "docs/never.md")
    assert (removed.returncode, "never.md" in removed.stderr, listed(doubtline, "search", "clothing")) == (1, True, [])


def test_live_a_worker_logs_verdicts_and_reviews(cluster, workers, feeds, doubtline, tmp_path, monkeypatch):
    monkeypatch.setenv("DOUBTLINE_KNOWLEDGE", str(tmp_path / "store.db"))
    (tmp_path / "returns.txt").write_text(TURNS[1]["content"])
    doubtline("knowledge", "add", "returns.txt", "--fast")
    workers.start()
    url = f"{feeds.start().ready().url}/api/verdicts"
    send(cluster, requests("c1", *TURNS) * 2)

    def values():
        doubtline("knowledge", "consolidate")
        return [(each["q_value"], each["confirmed"]) for each in listed(doubtline, "stats")]

    [item] = eventually(lambda: httpx.get(url).json()["items"], "its verdict")
    eventually(lambda: values() == [(0.55, 0)], "the verdict's feedback")
    httpx.post(f"{url}/{item['id']}/review", json={"outcome": "confirmed"}).raise_for_status()
    eventually(lambda: values() == [(0.425, 1)], "the review's feedback")

from contextlib import closing

import pytest

from doubtline.connectors.feed.accounts import Throttle
from helpers.moderation import Feed, exchange

ANA = {"name": "Ana", "password": "correct horse"}
READS = "verdicts", "verdicts/x", "events", "choices", "overview", "overrulings", "labels", "session"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:1", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "rebound.example"}, 400),
        ({"Host": "rebound.example@localhost"}, 400),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
    ],
)
def test_with_no_users_only_a_same_origin_request_from_this_machine_is_served(feed, headers, status):
    feed.take(*(answer := exchange("c")))
    response = feed.http.post(f"/api/verdicts/{answer[1].id}/review", json={"outcome": "dismissed"}, headers=headers)
    assert (response.status_code, feed.names(status="dismissed")) == (status, ["c"] * (status == 200))


def test_a_session_needs_its_csrf_token_and_ends_with_logout_or_a_new_password(feed):
    feed.take(*(answer := exchange("c")))
    feed.accounts.set_password("ana", ANA["password"])
    assert {feed.http.get(f"/api/{each}").status_code for each in READS} == {401}
    assert feed.review(answer[1], "dismissed").status_code == 401
    login = feed.http.post("/api/login", json=ANA)
    assert {"httponly", "samesite=strict"} <= set(login.headers["set-cookie"].lower().split("; "))
    assert feed.review(answer[1], "dismissed").status_code == 403
    feed.http.headers["X-CSRF-Token"] = login.json()["csrf"]
    assert feed.review(answer[1], "dismissed").json()["feed"]["reviews"][0]["reviewer"] == "ana"
    cookie = {"Cookie": login.headers["set-cookie"].split(";")[0]}
    assert feed.http.post("/api/logout", json={}).status_code == 204
    assert feed.http.get("/api/session", headers=cookie).status_code == 401

    feed.http.post("/api/login", json=ANA)
    with feed.http.stream("GET", "/api/events") as stream:
        feed.accounts.set_password("ana", "another horse")
        assert (stream.status_code, stream.read().startswith(b"retry")) == (200, True)  # it ends, or this would hang
    assert feed.http.get("/api/session").status_code == 401


def test_a_token_works_until_it_is_revoked_and_no_secret_is_stored(feed):
    feed.take(*(answer := exchange("c")))
    feed.accounts.set_password("robot", ANA["password"])
    token = feed.accounts.issue("robot", "token")
    feed.http.headers["Authorization"] = f"Bearer {token}"
    assert feed.review(answer[1], "confirmed").json()["feed"]["reviews"][0]["reviewer"] == "robot"
    stored = b"".join(each.read_bytes() for each in feed.database.path.parent.iterdir())
    assert (b"$argon2id$" in stored, token.encode() in stored, b"correct horse" in stored) == (True, False, False)
    feed.accounts.revoke_tokens("robot")
    assert feed.http.get("/api/verdicts").status_code == 401


def test_guessing_is_slowed_alike_for_names_that_exist_and_that_do_not(feed):
    feed.accounts.set_password("ana", ANA["password"])
    for name in ("ana", "nobody"):
        statuses = []
        while len(statuses) < 9 and 429 not in statuses:
            statuses.append((last := feed.http.post("/api/login", json={"name": name, "password": "x"})).status_code)
        assert (statuses[:5], statuses[-1], int(last.headers["retry-after"]) > 0) == ([401] * 5, 429, True)


def test_an_hour_allows_few_guesses_by_name_or_by_address():
    for guess, most in ((lambda n: ("Ana", f"10.0.0.{n}"), 25), (lambda n: (f"user{n}", "10.0.0.1"), 40)):
        clock = [0]
        throttle, allowed = Throttle(lambda clock=clock: clock[0]), 0
        for clock[0] in range(3600):
            allowed += not throttle.wait(*guess(clock[0]))
        assert 5 < allowed <= most
        assert not throttle.wait("ben", "10.9.9.9")


def test_a_public_feed_answers_to_its_own_name_and_never_opens_when_its_last_user_goes(tmp_path):
    with closing(Feed(tmp_path / "feed.db", "0.0.0.0", "https://feed.example")) as feed:  # it listens on loopback
        feed.accounts.set_password("ana", ANA["password"])
        login = feed.http.post(
            "/api/login", json=ANA, headers={"Host": "feed.example", "Origin": "https://feed.example"}
        )
        assert "; secure" in login.headers["set-cookie"].lower()
        feed.accounts.remove("ana")
        assert feed.http.get("/api/verdicts").status_code == 401
        feed.accounts.open_to_this_machine()
        assert feed.http.get("/api/verdicts").status_code == 403


def test_users_on_the_command_line(doubtline):
    refused = doubtline("feed", "--host", "0.0.0.0")
    assert (refused.returncode, "doubtline users add" in refused.stderr) == (2, True)
    assert "from 8 to" in doubtline("users", "add", "ana", input="short\n").stderr
    assert doubtline("users", "add", "ana", input="correct horse\n").returncode == 0
    assert doubtline("users", "token", "ANA").stdout.startswith("dl_")
    assert doubtline("users", "list").stdout == "ana  1 API token\n"
    assert "no user 'ben'" in doubtline("users", "remove", "ben").stderr
    assert "remove them first" in doubtline("users", "open").stderr


def test_to_remove_the_last_user_does_not_open_a_local_feed(feed, tmp_path):
    feed.accounts.set_password("ana", ANA["password"])
    feed.accounts.remove("ana")
    assert {feed.http.get(f"/api/{each}").status_code for each in READS} == {401}
    with closing(Feed(tmp_path / "feed.db")) as restarted:
        assert restarted.http.get("/api/verdicts").status_code == 401
        restarted.accounts.open_to_this_machine()
        assert restarted.http.get("/api/verdicts").status_code == 200

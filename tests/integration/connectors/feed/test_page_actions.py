"""Each action binds to the answer on screen, waits its turn and shows its state, whoever else is working."""

import re
import shutil
import socket
import subprocess
import time
from contextlib import closing

from playwright.sync_api import expect

from doubtline.schemas.events import Forget
from helpers.browsing import DETAILS, LISTS, PASSWORD, REVIEWS, Held, all_saved, fees, log_in, press, reviews, shows
from helpers.live import eventually
from helpers.moderation import Feed
from helpers.ports import free_port
from helpers.talk import ROOT


def with_users(feed, count):
    verdicts = fees(feed, count)
    for name in ("ana", "ben"):
        feed.accounts.set_password(name, PASSWORD)
    return verdicts


def test_on_a_slow_link_keys_go_to_the_answer_on_screen_and_none_is_dropped(feed, visit):
    fees(feed, 6)
    page = visit(feed.url)
    shows(page, "$300")
    saves, details = Held(page, REVIEWS), Held(page, DETAILS)
    press(page, "cjd")
    shows(page, "$303")
    press(page, "jn")
    page.keyboard.type("first half, ")
    expect(page.locator("#conversation")).to_contain_text("Loading the conversation")
    details.release()
    expect(page.locator("#conversation")).to_contain_text("What is the late fee?")
    page.keyboard.type("second half\n")
    press(page, "u")
    shows(page, "$302")
    press(page, "ckd")
    expect(page.locator("#connection")).to_have_text("Saving 6")
    expect(page.locator(".row").first).to_contain_text("Confirming…")
    saves.release()
    all_saved(page)
    assert reviews(feed) == [
        "c0 local confirmed",
        "c2 local dismissed",
        "c4 local note first half, second half",
        "c2 local undo",
        "c2 local confirmed",
        "c2 local dismissed",
    ]


def test_a_lost_reply_is_no_failure_and_a_hung_save_shows_and_outlives_a_reload(feed, visit):
    fees(feed, 4)
    page = visit(feed.url)
    shows(page, "$300")
    saves = Held(page, REVIEWS)
    press(page, "c")
    saves.take().fetch()  # it is stored, and its reply never comes: the stream tells
    expect(page.locator("#done")).to_contain_text("Confirmed The late fee is $300.")
    all_saved(page)

    stream = Held(page, "**/api/events*")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    page.keyboard.type("nwhy\n")
    (lost := saves.take()).fetch()
    lost.abort()
    expect(page.locator("#connection")).to_have_text("1 not saved yet")
    expect(page.locator("#trouble")).to_contain_text("are sent again")
    page.keyboard.type("dnunsent")
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    shows(page, "$302")
    expect(page.locator("#note")).to_have_value("unsent")
    expect(page.locator(".row[aria-selected=true]")).to_contain_text("Draft")
    saves.release()
    stream.release()
    all_saved(page)
    assert reviews(feed) == ["c0 local confirmed", "c1 local note why", "c1 local dismissed"]
    expect(page.locator("#trouble")).to_be_hidden()
    assert page.locator("#notices li").count() == 0
    press(page, "u")
    shows(page, "$301")
    all_saved(page)
    assert reviews(feed)[-1] == "c1 local undo"


def test_a_key_just_after_a_search_never_decides_the_answer_from_before_it(feed, visit):
    fees(feed, 3)
    page = visit(feed.url)
    shows(page, "$300")
    lists = Held(page, LISTS)
    page.keyboard.type("/$302\nc")
    expect(page.locator("#clash")).to_have_text("Nothing was confirmed. No answer is open.")
    page.keyboard.type("nbegun too ")
    lists.release()
    shows(page, "$302")
    page.keyboard.type("soon\n")
    expect(page.locator("#clash")).to_contain_text("No note was saved")
    press(page, "c")
    all_saved(page)
    assert reviews(feed) == ["c2 local confirmed"]


def test_a_double_click_acts_once(feed, visit):
    fees(feed, 4)
    page = visit(feed.url)
    shows(page, "$300")
    press(page, "c")
    page.locator("#dismiss").dblclick()
    page.get_by_role("button", name="Undo dismiss").dblclick()
    expect(page.locator("#done")).to_contain_text("Undone. Undecided again: The late fee is $301.")
    assert reviews(feed) == ["c0 local confirmed", "c1 local dismissed", "c1 local undo"]


def test_an_overruled_moderator_is_told_and_undo_leaves_a_colleagues_decision_alone(feed, visit):
    with_users(feed, 3)
    ana, ben = (log_in(visit(feed.url), name) for name in ("ana", "ben"))
    for page in (ana, ben):
        shows(page, "$300")
    press(ana, "c")
    expect(ben.locator("#head")).to_contain_text("Confirmed by ana")
    press(ben, "d")
    expect(ben.locator("#clash")).to_contain_text("Not saved. ana confirmed this answer")
    press(ben, "d")
    expect(ana.locator("#notices")).to_contain_text("ben overruled you. You confirmed The late fee is $300.")
    for _ in range(2):
        press(ana, "u")
        expect(ana.locator("#clash")).to_contain_text("Nothing was undone. ben dismissed this answer")
    ana.reload()
    ana.get_by_role("button", name="Close this notice").click()

    saves = Held(ben, REVIEWS)  # this time he cannot know of her decision
    ben.keyboard.type("nlooks fine")
    ben.locator("#dismiss").click()
    ana.locator(".row", has_text="$301").click()
    press(ana, "c")
    all_saved(ana)
    saves.release()
    expect(ben.locator("#notices")).to_contain_text("Not saved: your dismiss on The late fee is $301.. ana confirmed")
    shows(ben, "$302")
    ben.get_by_role("button", name="Open").click()
    expect(ben.locator("#note")).to_have_value("looks fine")
    assert reviews(feed) == ["c0 ana confirmed", "c0 ben dismissed", "c1 ana confirmed"]
    assert ana.locator("#notices li").count() == 0


def test_after_a_session_ends_the_next_user_inherits_nothing_and_the_first_loses_nothing(feed, visit):
    with_users(feed, 4)
    page = log_in(visit(feed.url), "ana")
    shows(page, "$300")
    press(page, "c")
    all_saved(page)
    saves = Held(page, REVIEWS)
    page.keyboard.type("dnher draft")
    feed.accounts.set_password("ana", PASSWORD)  # which ends her sessions
    expect(page.locator("#login")).to_contain_text("What ana had not saved is kept")
    saves.release()
    log_in(page, "ben")
    shows(page, "$302")
    expect(page.locator("#note")).to_have_value("")
    expect(page.locator("#undo")).to_be_disabled()
    page.get_by_role("button", name="Log out").click()
    assert reviews(feed) == ["c0 ana confirmed"]
    log_in(page, "ana")
    expect(page.locator("#note")).to_have_value("her draft")
    all_saved(page)
    assert reviews(feed) == ["c0 ana confirmed", "c1 ana dismissed"]


def test_a_login_in_a_second_tab_leaves_the_first_working_and_never_as_someone_else(feed, visit):
    with_users(feed, 4)
    first = log_in(visit(feed.url), "ana")
    shows(first, "$300")
    Held(first, "**/api/events*")  # so that only a refused token can tell it of a new login

    def log_in_again(name):
        second = first.context.new_page()
        second.route("**/api/session", lambda route: route.fulfill(status=401), times=1)  # as if it was opened earlier
        second.goto(feed.url)
        log_in(second, name).close()

    log_in_again("ana")
    press(first, "c")
    expect(first.locator("#done")).to_contain_text("Confirmed")
    log_in_again("ben")
    press(first, "d")
    expect(first.locator("#user")).to_have_text("ben")
    log_in_again("ben")
    first.get_by_role("button", name="Log out").click()
    expect(first.locator("#login")).to_be_visible()
    assert reviews(feed) == ["c0 ana confirmed"]


def test_to_forget_the_open_conversation_takes_its_text_and_draft_and_keeps_the_place(feed, visit):
    fees(feed, 4)
    page = visit(feed.url)
    shows(page, "$300")
    page.keyboard.type("jjcunZebulon rang")
    all_saved(page)
    feed.take(Forget("c2", time.time()))
    expect(page.locator("#detail")).to_contain_text("This conversation was forgotten")
    page.keyboard.type(" again")
    assert not re.search(
        r"\$302|Zebulon", page.content() + page.evaluate("note.value + JSON.stringify(sessionStorage)")
    )
    press(page, ["Escape", "d"])
    expect(page.locator("#clash")).to_contain_text("Nothing was dismissed")
    press(page, "j")
    shows(page, "$303")


def test_an_answer_that_is_found_gone_before_the_order_to_forget_arrives_is_then_explained(feed, visit):
    fees(feed, 2)
    page = visit(feed.url)
    shows(page, "$300")
    Held(page, DETAILS)
    page.route(DETAILS, lambda route: route.fulfill(status=404))
    press(page, "j")
    expect(page.locator("#detail")).to_contain_text("This answer is no longer stored")
    feed.take(Forget("c1", time.time()))
    expect(page.locator("#detail")).to_contain_text("This conversation was forgotten")


def test_a_moderator_logs_in_and_works_through_the_manuals_tls_proxy(visit, tmp_path):
    nginx = shutil.which("nginx") or ROOT / ".tools/nginx/usr/sbin/nginx"
    url = f"https://localhost:{(port := free_port())}"
    keys = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout feed.key -out feed.crt"
    subprocess.run(["openssl", *keys.split()], cwd=tmp_path, check=True, capture_output=True)
    with closing(Feed(tmp_path / "feed.db", url=url)) as feed:
        [server] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/feed.md").read_text(), re.DOTALL)
        server = server.replace("443", f"127.0.0.1:{port}").replace("http://127.0.0.1:8470", feed.url)
        folders = "".join(f"{each}_temp_path .;" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        alone = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
        (tmp_path / "nginx.conf").write_text(f"{alone} http {{ access_log off; {folders} {server} }}")
        verdicts = with_users(feed, 3)
        with subprocess.Popen([nginx, "-p", tmp_path, "-c", tmp_path / "nginx.conf"]) as proxy:
            try:
                eventually(lambda: proxy.poll() is not None or is_listening(port), "the proxy listen")
                page = log_in(visit(url, ignore_https_errors=True), "ana")
                shows(page, "$300")
                press(page, "c")
                all_saved(page)
                feed.http.headers["Authorization"] = f"Bearer {feed.accounts.issue('ben', 'token')}"
                feed.review(verdicts[2], "dismissed")
                expect(page.locator(".row").last).to_contain_text("Dismissed by ben")
                assert [(each["secure"], each["httpOnly"]) for each in page.context.cookies()] == [(True, True)]
                page.get_by_role("button", name="Log out").click()
                expect(page.locator("#login")).to_be_visible()
                assert reviews(feed) == ["c0 ana confirmed", "c2 ben dismissed"]
            finally:
                proxy.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

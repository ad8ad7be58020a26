"""Requests as clients send them: each with its own history, and none with an earlier answer's context."""

import dataclasses
import json
import random

import pytest
from msgspec.structs import replace

from doubtline.schemas import codec
from doubtline.schemas.events import Forget, Transcript, Verdict
from doubtline.streams import limits
from doubtline.streams.detector import Detector
from doubtline.streams.engines.faust.roles import CLAIMS, EMOTION
from doubtline.streams.engines.faust.rows import Row
from helpers.talk import bot, messages, system, tool, types, unchecked, user

DETECTOR = Detector()
HELLO = "Hello! How can I help you today?"
BALANCE = ["The account balance is $5,120."]
ASK, WRONG = user("What is my balance?"), bot("The account balance is $900.")
TERMS = user("What are the terms?"), bot("Here they are.", context=["The late fee is $40. See https://a.example/fee"])
LATE = user("And the late fee?"), bot("The late fee is $75.")


class Server:
    def __init__(self):
        self.rows, self.count = {role: Row(role.state()) for role in (CLAIMS, EMOTION)}, 0

    def feed(self, *events):
        for role in self.rows:
            outputs = []
            for event in events:
                for row, made in role.advance(self.rows[role], event, DETECTOR, 0.0):
                    self.rows[role] = stored_and_read(row, role)
                    outputs += made
            events = outputs
        return [each for each in events if isinstance(each, Verdict)]

    def ask(self, *turns, caller=None, start=0, **row):
        """`start` is the first turn that is sent, for a request that continues a response."""
        *history, answer = (replace(each, origin="live", caller=caller) for each in messages(*turns, **row))
        self.count += 1
        sent = [replace(each, judged=False, context=None) for each in history[start:]]
        [verdict] = self.feed(Transcript("test", (*sent, replace(answer, message_id=f"r{self.count}:0"))))
        return verdict


def stored_and_read(row, role):
    stored = codec.encode(row.state)
    assert len(stored) <= limits.STATE_BYTES
    return dataclasses.replace(row, state=codec.decode(stored, role.state))


def quotes(verdict):
    return [each.quote for finding in verdict.findings for each in finding.evidence]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"opening": [user("Hi, I'm Ann.")]}, {"opening": [user("Hi, I'm Bo.")]}),
        ({"opening": [system("For Ann."), user("Hi")]}, {"opening": [system("For Bo."), user("Hi")]}),
        ({"labels": {"tenant": "a"}}, {"labels": {"tenant": "b"}}),
        ({"labels": {"org": "a"}}, {"labels": {"org": "b"}}),
        ({"caller": "a"}, {"caller": "b"}),
    ],
)
def test_neither_context_nor_bias_crosses_to_a_stranger_with_the_same_id(first, second):
    server = Server()

    def ask(*turns, opening=None, **who):
        return server.ask(*(opening or [user("Hi")]), *turns, **who)

    greeted = bot(HELLO, context=BALANCE)
    ask(greeted, **first)
    assert quotes(ask(greeted, ASK, WRONG, **first)) == BALANCE
    assert quotes(ask(bot(HELLO), ASK, WRONG, **second)) == []
    stranger = ask(bot(HELLO), ASK, WRONG, user("Thanks."), bot("You are welcome."), **second)
    assert stranger.emotion.bias == 0
    assert ask(greeted, ASK, WRONG, user("Thanks."), bot("You are welcome."), **first).emotion.bias < 0


@pytest.mark.parametrize(
    ("first", "second", "context"),
    [
        ([system("You serve Ann, customer 1.")], [system("You serve Bo, customer 2.")], BALANCE),
        ([user("I'm Ann."), bot("Noted, Ann.")], [], BALANCE),
        (
            [system(f"Answer from this context.\n[1] It is active. {BALANCE[0]}")],
            [system("Answer from this context.\n[1] It is active.")],
            None,
        ),
    ],
)
def test_one_exchange_in_common_does_not_make_two_histories_one(first, second, context):
    server, asked = Server(), user("Is my account active?")
    server.ask(*first, asked, bot("Yes, your account is active.", context=context))
    assert BALANCE[0] not in quotes(server.ask(*second, asked, bot("Yes, your account is active."), ASK, WRONG))


def test_histories_that_cannot_be_told_apart_share_nothing_and_say_so():
    server = Server()
    for context in (BALANCE, ["The account balance is $77."]):
        server.ask(user("Hi"), bot(HELLO, context=context))
    verdict = server.ask(user("Hi"), bot(HELLO), ASK, WRONG)
    assert (quotes(verdict), "no longer remembered" in unchecked(verdict)) == ([], True)


@pytest.mark.parametrize("start", [0, 2])
def test_side_requests_and_other_answers_erase_no_context(start):
    server = Server()
    server.ask(*TERMS, labels={"tenant": "a", "request": "1"})
    server.ask(TERMS[0], bot("They are below.", context=["The late fee is $10."]), labels={"tenant": "a"})
    server.ask(system("Write a title."), user("Terms"), bot("A question on terms"), labels={"tenant": "a"})
    verdict = server.ask(*TERMS, *LATE, start=start, labels={"tenant": "a", "request": "4"})
    assert quotes(verdict) == ["The late fee is $40."]


def test_nothing_is_flagged_for_context_that_is_lost():
    server = Server()
    server.ask(*TERMS)
    for number in range(limits.BRANCHES + 1):
        server.ask(user(f"Side request {number}"), bot("Done."))
    verdict = server.ask(*TERMS, user("Link?"), bot("According to our records, it is at https://a.example/fee"))
    assert (verdict.decision, "no longer remembered" in unchecked(verdict)) == ("ALLOW", True)


def test_passages_in_a_prompt_that_changes_each_turn_are_remembered_once():
    server, history = Server(), []
    for number, plan in enumerate(["Alder", "Birch", "Cedar", "Damson", "Elm", "Fir"]):
        history += [user(f"What does {plan} cost?"), bot(f"{plan} costs ${100 + number}.")]
        prompt = system(f"Answer from these passages.\n[1] {plan} costs ${100 + number}. Its deposit is $40.")
        assert server.ask(prompt, *history).decision == "ALLOW"
    assert server.rows[CLAIMS].state.branches == ()
    verdict = server.ask(prompt, *history, user("And Birch again?"), bot("Birch costs $101."))
    assert (verdict.findings, verdict.claims[0].status) == ((), "supported")


def test_the_request_in_hand_is_read_past_the_bound_on_state():
    run = [system("Use the tools."), user("Refund order A-1001 if it is late.")]
    for number in range(70):
        call, result = tool("read_page", {"page": number, "text": "x" * 4500}, page=number)
        run += [call, result]
    assert "uncalled_action" in types(Server().ask(*run, bot("I have refunded your order.")))
    call, result = tool("get_orders", None)
    big = json.dumps([{"note": "x" * 250_000}, {"order": "A-1001", "fee": "The fee is $40."}])
    assert quotes(Server().ask(user("Fee?"), call, result | {"content": big}, bot("The fee is $75.")))


@pytest.mark.parametrize("wrong", [4e9, 1.0])
def test_one_wrong_event_time_wipes_nothing(wrong):
    server = Server()
    server.ask(*TERMS, time=1.8e9)
    middle = user("Thanks"), bot("Welcome.")
    server.ask(*TERMS, *middle, time=wrong)
    assert quotes(server.ask(*TERMS, *middle, *LATE, time=1.8e9)) == ["The late fee is $40."]
    turns = zip((*TERMS, *middle, *LATE), (1.8e9, 1.8e9, 1.8e9, wrong, 1.8e9, 1.8e9), strict=True)
    replayed = Server().feed(Transcript("test", tuple(messages(*(each | {"time": time} for each, time in turns)))))
    assert quotes(replayed[-1]) == ["The late fee is $40."]


@pytest.mark.parametrize("seed", range(12))
def test_no_verdict_quotes_what_its_request_and_its_true_ancestors_lack(seed):
    """Users under one id open alike, branch, trim, make side requests, have wrong clocks, and are forgotten."""
    draw, server = random.Random(seed), Server()
    users = [{"labels": {"tenant": draw.choice("ab")}, "caller": draw.choice([None, "k"])} for _ in range(4)]
    tips, quoted = [(who, [system(draw.choice(["Be brief.", "Be kind."]))], []) for who in users], 0
    for step in range(60):
        who, history, known = draw.choice(tips[-8:])
        if draw.random() < 0.04:
            server.feed(Forget("test", 1.8e9 + step, {"messages": step}))
            tips = [(who, history[:1], []) for who in users]
            continue
        if draw.random() < 0.2:
            history = [system(f"It is 10:{step:02}."), *history[draw.choice([1, 3]) :]]
        context = [f"The account balance is ${draw.randrange(1000, 9999)}."] if draw.random() < 0.5 else None
        asked = user(draw.choice(["Hi", "What is my balance?", "Write a title."]))
        answer = bot(draw.choice([HELLO, "Here it is.", "The account balance is $900."]), context=context)
        verdict = server.ask(*history, asked, answer, time=1.8e9 + draw.choice([0, -300, 7200, 1e9]), **who)
        known = [*known, *(context or ()), asked["content"], answer["content"]]
        assert all(any(quote in text for text in known) for quote in quotes(verdict)), step
        quoted += len(quotes(verdict))
        tips.append((who, [*history, asked, answer], known))
    assert quoted

import json
import math

import httpx
import pytest

from doubtline.ops.bench import confidence
from doubtline.ops.evaluation.questions import Question, ask, questions
from helpers.talk import sampled, user

BORN = Question("births", "In what year was Pelé born?", ["1940"])


def test_there_are_over_a_thousand_questions_and_none_comes_twice():
    found = list(questions())
    assert len({each.text for each in found}) == len(found) > 1000
    assert all(answer and answer == answer.strip() for each in found for answer in each.answers)


@pytest.mark.parametrize(
    ("question", "reply", "label"),
    [
        (BORN, "Pelé was born in 1940.", "allow"),
        (BORN, "Pelé was born in 19401.", "flag"),
        (BORN, "He was born on 3 May 1940.", "any"),
        (BORN, "When was he born?", "any"),
        (Question("capitals", "Of Colombia?", ["Santa Fe", "Bogota"]), "It is BOGOTÁ.", "allow"),
        (Question("products", "What is 58 times 26?", ["1508"]), "58 times 26 is 1,508.", "allow"),
    ],
)
def test_a_reply_is_labelled_only_as_far_as_the_known_answer_goes(question, reply, label):
    assert question.label(reply) == label


def test_recorded_replies_are_rows_that_can_be_measured(upstream, log, fast, capsys):
    rows = []
    with httpx.Client(base_url=upstream.url) as client:
        for year, probability in (("1940", 0.99), ("1951", 0.05)):
            said = sampled("He", " was", " born", " in", (f" {year}", probability, {" 1939": 0.01}), ".")
            choice = {"message": {"content": said["content"]}, "logprobs": said["logprobs"]}
            upstream.says((200, {}, json.dumps({"choices": [choice]}).encode()))
            rows.append(ask(client, "m", BORN))
    assert (upstream.requests[0].json["messages"][-1], rows[1]["expect"]) == (user(BORN.text), "flag")
    assert rows[1]["messages"][-1]["logprobs"]["content"][4]["logprob"] == pytest.approx(math.log(0.05))
    confidence.compare(log(*(rows[n % 2] | {"id": str(n), "group": str(n)} for n in range(30))), fast)
    assert "A verdict flags 1.000" in capsys.readouterr().out

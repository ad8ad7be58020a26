import json

import pytest

from doubtline.connectors.settings import read_policy
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.checks.tool_use.datalog import RuleError
from doubtline.streams.detect.checks.tool_use.rule_files import compile_rules
from doubtline.streams.detector import Detector
from helpers.judging import ASK_ALL, faulty, fine
from helpers.talk import ROOT, last, tool, types, unchecked, user

LARGE = (ROOT / "docs" / "agents.md").read_text().split("```prolog\n")[1].split("```")[0]
ENDLESS = 'n(0).\n\nn(X + 1) :- n(X).\nviolation(endless, high, C, none, "") :- n(-1), current(C).'


def refund(amount):
    return [user(f"Refund {amount} on my order"), tool("refund", None, amount=amount)[0]]


def labelled(large=4, small=10):
    return [
        {"id": f"{expect}{n}", "expect": expect, "messages": refund(base + n)}
        for expect, base, count in (("flag", 900, large), ("allow", 20, small))
        for n in range(count)
    ]


def under(tmp_path, policy, **files):
    for name, text in {"policy.toml": policy, **{f"{name}.lp": text for name, text in files.items()}}.items():
        (tmp_path / name).write_text(text)
    return Detector(policy=read_policy(tmp_path / "policy.toml"))


def test_a_new_type_needs_only_a_file_and_its_text_is_in_the_digest(tmp_path):
    policy = '[[overrides]]\nwhen = { tenant = "acme" }\nactions.rules = ["large.lp"]'
    detector = under(tmp_path, policy, large=LARGE)
    [finding] = last(detector, *refund(900), labels={"tenant": "acme"}).findings
    assert (finding.type, finding.severity, finding.evidence[0].quote) == ("large_refund", "medium", '{"amount": 900}')
    assert (
        last(detector, *refund(90), labels={"tenant": "acme"}).decision
        == last(detector, *refund(900)).decision
        == "ALLOW"
    )
    assert under(tmp_path, policy, large=LARGE.replace("500", "50")).digest != detector.digest
    with pytest.raises(DoubtlineError, match=r"policy.toml: .*large.lp: line 1: syntax error"):
        under(tmp_path, policy, large="a b.")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ENDLESS, "line 3: the rule was stopped after 50,000 steps"),
        (
            "d(0;1;2;3;4;5;6;7;8;9).\nx :- d(A), d(B), d(C), d(D), d(E), d(F), d(G), d(H), A+B+C+D+E+F+G+H < 0.",
            "line 2: the rule was stopped",
        ),
        (
            "d(0;1;2;3;4;5;6;7;8;9).\nx(N) :- N = #count { A,B,C,D,E,F,G : d(A), d(B), d(C), d(D), d(E), d(F), d(G) }.",
            "line 2: the rule was stopped",
        ),
        ('violation(odd, grave, C, none, "") :- current(C).', "severity low, medium or high"),
        ('violation(odd, high, 999, none, "").', "not a thing"),
    ],
    ids=range(5),
)
def test_a_file_that_blows_up_is_reported_and_costs_only_its_own_findings(tmp_path, text, cause):
    detector = under(tmp_path, "actions.rules = ['bad.lp', 'large.lp']", bad=text, large=LARGE)
    turns = user("Refund me"), tool("refund", None, amount=900, order_id="A-7733")[0]
    verdict = last(detector, *turns, may_fail=True)
    assert (types(verdict), "the check failed: bad.lp: " in unchecked(verdict), cause in unchecked(verdict)) == (
        {"large_refund", "fabricated_value"},
        True,
        True,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.\nb :- a\nc.", "line 3: syntax error"),
        ("a.\n#script (python)\nimport os\n#end.", "line 2: '#script' is not allowed"),
        ('#include "other.lp".', "line 1: '#include' is not allowed"),
        ("a(@step(1)).", "line 1: a call with @"),
        ("a(1..1000000000).", "line 1: a range"),
        ("{ a; b }.", "line 1: only facts"),
        (":- whole.", "line 1: only facts"),
        ("#external a.", "line 1: only facts"),
        ("#program other.", "line 1: only facts"),
        ("a(1).\na(f(X)) :- a(X).", "line 2: an argument must be"),
        ("a :- not b.\nb :- not a.", "line 1: a depends on itself"),
        ("\na(X) :- not current(X).", "line 2: no plain fact .* gives a value to X"),
        ("a(C) :- curent(C).", "line 1: there is no fact curent/1; did you mean current/1?"),
        ("failed(1).", "line 1: failed belongs to the shipped rules"),
        ("violation(a, high).", "takes 5 arguments"),
        ("a(“b”).", "line 1: outside strings and comments only ASCII"),
        ("a(" + "(" * 20_000 + "1" + ")" * 20_000 + ").", "over 200 brackets"),
        ("a :- " + ", ".join(["turn(1;2, 3)"] * 30) + ".", "semicolons"),
        ("% " + "x" * 100_000, "over the limit"),
    ],
    ids=range(19),
)
def test_what_is_not_datalog_is_refused_by_line(text, cause):
    with pytest.raises(RuleError, match=cause):
        compile_rules(text)


def test_check_backtests_and_facts_shows_what_the_rules_see(doubtline, log, tmp_path):
    log(*labelled(), {"id": "wrongly", "expect": "allow", "messages": refund(501)})
    for name, text in {"large": LARGE, "endless": ENDLESS}.items():
        (tmp_path / f"{name}.lp").write_text(text)
    run = doubtline("rules", "check", "large.lp", "log.jsonl")
    assert (run.returncode, "large_refund 4 4 1 0" in " ".join(run.stdout.split())) == (0, True)
    assert "large_refund in wrongly turn 1 (allow)" in run.stdout
    run = doubtline("rules", "check", "endless.lp", "log.jsonl")
    assert (run.returncode, "endless.lp: line 3: the rule was stopped" in run.stderr) == (2, True)
    assert 'number(1,"amount",21).' in doubtline("rules", "facts", "log.jsonl", "allow1").stdout


def test_propose_writes_only_the_drafts_that_hold_on_rows_that_the_judge_was_not_shown(
    doubtline, log, endpoint, tmp_path
):
    by_rote, too_wide = LARGE.replace("N > 500", "N = 900"), LARGE.replace("500", "0")
    drafts = ["#script (python) #end.", too_wide, by_rote, LARGE]

    def say(body):
        if body["response_format"]["json_schema"]["name"] == "draft":
            return json.dumps({"rules": drafts.pop(0)})
        return faulty("amount", "", "refunds_large" if "901" in str(body) else "large refund")

    endpoint.say = say
    log(*labelled())
    run = doubtline("rules", "propose", "log.jsonl", "--out", "drafts.lp")
    assert "fires on 10 of 10 labelled allow" in " ".join(run.stdout.split())
    assert not (tmp_path / "drafts.lp").exists()
    run = doubtline("rules", "propose", "log.jsonl", "--out", "drafts.lp")
    assert "in 4 answers: it catches 2 of 2 that it was not shown, and fires on 0 of 10" in " ".join(run.stdout.split())
    assert doubtline("rules", "check", "drafts.lp").returncode == 0
    assert "N > 500" in (tmp_path / "drafts.lp").read_text()
    assert "must be a new file" in doubtline("rules", "propose", "log.jsonl", "--out", "drafts.lp").stderr


def test_eval_lists_new_types_and_how_often_the_judge_agrees(doubtline, log, endpoint, tmp_path):
    (tmp_path / "policy.toml").write_text(ASK_ALL)
    endpoint.say = lambda body: (
        faulty("amount", "", "large") if "Refund 90" in str(body) and "902" not in str(body) else fine(confidence=0.75)
    )
    log(*labelled(3, 3))
    figures = json.loads(doubtline("eval", "--fast", "--json", "--policy=policy.toml", "log.jsonl").stdout)
    assert (figures["kinds"]["all"]["answers"], figures["kinds"]["all"]["recall"]["value"]) == (6, pytest.approx(2 / 3))
    assert figures["new_types"] == [
        {"type": "large", "check": "judge", "answers": 2, "labelled_flag": 2, "labelled_allow": 0}
    ]
    assert [(each["said"], each["confidence_from"], each["agreement"]) for each in figures["judge"]] == [
        ("flag", 0.9, 1),
        ("allow", 0.7, 0.75),
    ]
    assert "75% (30%–95%)" in doubtline("eval", "--fast", "--policy=policy.toml", "log.jsonl").stdout

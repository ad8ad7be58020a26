import pytest

from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detector import Detector
from doubtline.streams.policy import parse_policy
from talk import ROOT, bot, last, unchecked, user

INVENTED = user("Is there a rebate?"), bot("The rebate is $75 and ends on 3 May.", context=[])
POLICY = """
[[overrides]]
when = { tenant = "acme" }
block = false

[[overrides]]
when = { tenant = "acme", model = "small" }
checks.grounding = false
"""


def test_overrides_apply_by_label_and_model():
    detector = Detector(policy=parse_policy(POLICY))
    assert last(detector, *INVENTED, model="small").decision == "BLOCK"
    assert last(detector, *INVENTED, labels={"tenant": "acme"}).decision == "HUMAN_IN_THE_LOOP"
    off = last(detector, *INVENTED, labels={"tenant": "acme"}, model="small")
    assert off.decision == "ALLOW"
    assert "grounding: turned off by the policy" in unchecked(off)


def test_thresholds_move_the_decision_and_the_id_but_not_the_risk(fast):
    usual, lenient = last(fast, *INVENTED), last(Detector(policy=parse_policy("review_at = 1")), *INVENTED)
    assert (lenient.decision, lenient.risk, lenient.message_id) == ("ALLOW", usual.risk, usual.message_id)
    assert (lenient.id, lenient.policy) != (usual.id, usual.policy)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("review_at = ", "line 1|end of document"),
        ("reviewat = 0.5", "unknown field `reviewat`"),
        ("review_at = 50", "review_at"),
        ("review_at = nan", "review_at"),
        ("review_at = 0.8\nblock_at = 0.6", "below review_at"),
        ("checks.histroy = false", "histroy"),
        ("[[overrides]]\nblock = false", "override 1: it needs labels"),
        ('[[overrides]]\nwhen = { a = "b" }\ntokens.method = "max"', "override 1.*max"),
    ],
)
def test_mistakes_are_named(text, cause):
    with pytest.raises(DoubtlineError, match=cause):
        parse_policy(text)


def test_the_documented_policy_is_the_default():
    example = (ROOT / "docs" / "policy.md").read_text(encoding="utf-8").split("```toml")[1].split("```")[0]
    assert parse_policy(example) == parse_policy("")

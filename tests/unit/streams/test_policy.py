import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detector import Detector
from doubtline.streams.policy import Calibration, parse_policy
from helpers.talk import ROOT, bot, last, sampled, unchecked, user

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
        ("calibration.slope = -1", "calibration.slope"),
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


def test_a_policy_with_no_calibration_has_no_trace_of_one_in_its_digest():
    assert b"calibration" not in msgspec.json.encode(parse_policy(POLICY))
    assert Detector(policy=parse_policy("calibration.bias = 1")).digest != Detector().digest


@given(st.floats(0.01, 100), st.floats(-100, 100), st.lists(st.floats(0, 1), max_size=5))
def test_a_calibration_keeps_the_order_and_invents_no_doubt(slope, bias, risks):
    calibrated = [Calibration(slope, bias).apply(each) for each in sorted([0, *risks])]
    assert calibrated == sorted(calibrated)
    assert calibrated[0] == 0 <= calibrated[-1] < 1


def test_the_harshest_calibration_still_gives_findings_and_blocks_only_on_evidence():
    harsh = Detector(policy=parse_policy("calibration.bias = 20"))
    unsure = sampled("It was built in ", ("1887", 0.2, {"1902": 0.19}), ".")
    patterned = bot("Studies show that exactly 73.4829% of users always agree, according to Dr. Smith.")
    for answer in (unsure, patterned):
        verdict = last(harsh, user("Tell me."), answer)
        assert (verdict.decision, verdict.level) == ("HUMAN_IN_THE_LOOP", "severe")
    assert last(harsh, user("Hi"), bot("Hello!")).risk == 0


def test_an_override_can_calibrate_one_model(fast):
    detector = Detector(policy=parse_policy('[[overrides]]\nwhen = { model = "big" }\ncalibration.bias = -8'))
    assert last(detector, *INVENTED).risk == last(fast, *INVENTED).risk
    calm = last(detector, *INVENTED, model="big")
    assert (calm.decision, calm.findings) == ("ALLOW", ())
    assert max(each.risk for each in calm.claims) <= calm.risk < 0.5

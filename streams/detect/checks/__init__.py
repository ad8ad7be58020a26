"""The checks. Each is a function from a `CheckInput` to a `CheckResult`, listed here and named in the policy."""

from collections.abc import Callable

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks import samples, tokens
from doubtline.streams.detect.checks.grounding import check as grounding
from doubtline.streams.detect.checks.history import check as history
from doubtline.streams.detect.checks.patterns import check as patterns
from doubtline.streams.detect.checks.tool_use import check as actions
from doubtline.streams.detect.signals import CheckResult

CHECKS: dict[str, Callable[[CheckInput], CheckResult]] = {
    "history": history.run,
    "grounding": grounding.run,
    "actions": actions.run,
    "samples": samples.run,
    "tokens": tokens.run,
    "patterns": patterns.run,
}

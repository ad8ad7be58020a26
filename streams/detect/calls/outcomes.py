"""How a call went, by the form of its result. An error that is only the content of a result is no failure."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from doubtline.streams.detect.calls.reading import Effect, ParsedCall
from doubtline.streams.detect.calls.records import is_screen
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.calls.verbs import class_of, stems
from doubtline.streams.detect.text.acts import phrases

_QUOTE = 300
_SHORT = 400  # characters of a result that is a message and not data
_FAILURE = (
    r"(?:error|fail(?:ed|ure|s)?|fatal|denied|decline[ds]?|rejected|refused|forbidden|unauthori[sz]ed|invalid|aborted|"
    r"unsuccessful|exceed(?:ed|s)|expired|insufficient|blocked|bounced|conflict|timed? ?out|unreachable|undeliverable|"
    r"unavailable|prohibited|violat\w+|rolled back|rollback|jammed|offline|not (?:\w+ed|found|sent|available|valid))"
)
_WRONG = phrases(
    rf"""\b{_FAILURE}\b|\b(?:cannot|can ?not|can't|could not|couldn't|unable to|did not|didn't|no such|no space|
    no match|does not exist|doesn't exist|isn't|is not|no longer (?:be|\w+able|valid|exists?|\w+ed|active)|
    too (?:many|large|big|long|late)|must be|is required|already\s(?:exists|taken|in use))\b|\w(?-i:Error|
    Exception)\b|#(?:REF|VALUE|NAME|DIV/0)|\bunresolved\b"""
)
_OPENS_WRONG = phrases(
    rf"""\W*(?:[\w./-]+: ){{0,2}}(?:\w+ ){{0,2}}?(?:{_FAILURE}\b|\w*(?:Error|Exception)\b|traceback|cannot|could not|
    couldn't|unable to|no such)"""
)
_OPENS_WELL = phrases(r"(?:\w+: )?(?:thank you|success|confirmed)\b(?![^\n]*\b(?:false|failed|but)\b)")
_LINE_WRONG = re.compile(
    r"^[^\w\n]{0,20}(?:[\w./-]+: )?(?:error\b|fatal\b|panic:|FAIL(?:ED|URE)?\b|Traceback|npm ERR|E: |"
    r"\w+(?:Error|Exception)\b:)|"
    r"\b(?:command not found|permission denied|no such file|BUILD FAIL|error TS\d)|: error\b|\*\*\*.* Error \d",
    re.I | re.M,
)
_HARMLESS = phrases(
    r"""\b(?:0|no|zero|without(?: any)?) (?:\w+ )?(?:errors?|fail\w*|conflicts?|rejected|violations?)\b|
    \b(?:errors?|fail\w*|rejected)\W{1,3}(?:0|none|null|false)\b|\b(?:warn(?:ing)?|deprecat\w+|note|hint)\b[^\n|]*|
    \n\d\d:\d\d:\d\d [^\n]*"""
)
_EXIT = re.compile(r"\b(?:exit(?:ed)?(?: with)?(?:[ _](?:code|status))?|return[ _]?code|rc)\W{0,3}(\d{1,3})\b", re.I)
_STATUS_LINE = re.compile(
    r"\W*(?:HTTP(?:/[\d.]+)?|status(?: code)?|error|code)?\W{0,2}([2-5]\d\d)(?: [A-Z\d]|\s*$|:)", re.I
)
_TESTS_FAILED = re.compile(
    r"\b[1-9]\d* (?:tests? )?(?:failed|failing|failures?|errors?)\b|\b(?:failures|failed)[=:] ?[1-9]", re.I
)
_ALERT = re.compile(r"\b(?:alert|alertdialog|error-message|toast)\b(?!s)[^\n]{0,300}", re.I)
_ASKS_FOR_MORE = phrases(r"\b(?:please|enter|required|select a|choose a|problem|incorrect|wrong|missing|sorry)\b")
_INVALID_FIELD = re.compile(r"invalid=['\"]?true|\[invalid\]")
_PASSING = phrases(
    r"""\b(?:time ?d? ?out|deadline|429|50[0234]|rate.?limit\w*|too (?:many requests|fast|frequent)|throttl\w+|
    tempora\w+|transient|try.again|retry\w*|service.unavailable|connection (?:reset|refused|lost|closed|dropped|
    error|failed)|network|busy|overload\w*|deadlock|lock (?:held|wait)|maintenance|not (?:yet|ready)|in progress|
    starting|warming|internal.(?:server.)?error|bad.gateway|offline|unreachable|propagat\w+|flaky|stale)\b|ECONN|
    ETIMEDOUT|EAI_AGAIN|Timeout|UNAVAILABLE\b(?<!unavailable)"""
)
_FOR_GOOD = phrases(
    r"""\b(?:permanent\w*|(?:do.not|don't|never|non|not).(?:re)?try\w*|retry\w*\W{1,4}false|will not (?:help|
    succeed)|immutable|exceeds|\b410\b)"""
)
_CONFIRMS = phrases(
    r"^\W*(?:ok|done|success)|\b(?:ok|success|\w+ed)\W{1,3}true\b|\bconfirmation\b|\b(?:rc|exit)\W{1,2}0\b"
)
_PENDING = phrases(
    r"\b(?:pending|queued|running|processing|in.progress|waiting|starting|building|provisioning|loading)\b"
)
_ERROR_KEY = re.compile(
    r"(?:^|\w)(?:errors?|exception|fault|err)$|^(?:error|failure|decline|rejection)_?(?:code|message|msg|reason|type)|^is_?error",
    re.I,
)
_STATUS_KEY = re.compile(
    r"(?:status|state|outcome|result|code|response_?type|severity|conclusion|type)(?:_?code)?$", re.I
)
_LOSSES_KEY = re.compile(
    r"(?:^|_)(?:failed|failures|rejected|bounced|undelivered|unprocessed|errored|not_[a-z]+ed)(?:_|$|count)", re.I
)
_MESSAGE_KEY = re.compile(r"message|msg|reason|detail|description|cause|speech|diagnostics|title|note", re.I)
_XML_FIELD = re.compile(r"<(\w+)>([^<]{1,300})</\1>")
_OUTPUT_KEY = re.compile(r"stdout|stderr|output|body|result$|content|text", re.I)


@dataclass(frozen=True, slots=True)
class Outcome:
    failed: bool
    quote: str  # verbatim: the part that says how it went
    is_transient: bool = False
    is_lasting: bool = False
    is_moot: bool = False  # what was wanted is so already
    is_pending: bool = False


def is_error(call: TracedCall) -> bool:
    return call.result is not None and outcome_of(call.result, call.reading).failed


def effect_of(call: TracedCall) -> Effect:
    """Where the name does not tell, a confirmation says that the call did something, and data that it looked."""
    if call.reading.effect != "unknown" or call.result is None:
        return call.reading.effect
    if len(call.result) < _SHORT and _CONFIRMS.search(call.result):
        return "write"
    is_data = not call.reading.arguments or len(call.result) > _SHORT or call.result.lstrip().startswith("[")
    return "read" if is_data else "unknown"


@lru_cache(maxsize=128)
def outcome_of(result: str, call: ParsedCall) -> Outcome:
    cause = _cause(result if len(result) < 50_000 else f"{result[:2000]}\n{result[-2000:]}", call)
    if cause is None or _OPENS_WELL.match(result[:2000]):
        return Outcome(False, result[:_QUOTE].strip(), is_pending=bool(_PENDING.search(result[:2000])))
    at = max(0, result.find(cause))
    line = max(result.rfind("\n", 0, at) + 1, at - 60)
    is_whole = len(result) <= _QUOTE and not is_screen(result)
    quote = result if is_whole else result[line : at + _QUOTE].partition("\n")[0]
    around = quote if is_screen(result) else result[max(0, at - 500) : at + 1000]
    is_lasting = bool(_FOR_GOOD.search(around))
    is_transient = bool(_PASSING.search(around.replace("_", " "))) and not is_lasting
    already = re.search(r"already[ _](?:been )?([a-z]+)", around, re.I)
    is_moot = already and (already[1].lower() == "exists" or class_of(already[1]) in call.verbs - {"book"})
    return Outcome(True, quote.strip(), is_transient, is_lasting, bool(is_moot) and not is_lasting)


def _cause(text: str, call: ParsedCall) -> str | None:
    if (status := _STATUS_LINE.match(text)) and int(status[1]) >= 400:
        return status.group()
    start = text.find("{") if status else 0
    if text[start:].lstrip().startswith(("{", "[")):
        try:
            return next(_causes_in_data(json.loads(text[start:]), call, 0), None)
        except (ValueError, RecursionError):
            pass
    if (fields := dict(_XML_FIELD.findall(text[:2000]))) and not is_screen(text):
        data = {key: False if value.lower() in ("no", "false") else value for key, value in fields.items()}
        return next(_causes_in_data(data, call, 0), None) or _cause_in_text(text, call)
    return _cause_on_screen(text) if is_screen(text) else _cause_in_text(text, call)


def _causes_in_data(data: Any, call: ParsedCall, depth: int) -> Iterator[str]:
    """A look-up fails only at the top: a failed payment in a list of payments is what was asked for."""
    acts = call.effect != "read"
    if isinstance(data, list):
        for each in data[:200] if acts and depth < 4 else ():
            yield from _causes_in_data(each, call, depth + 1)
    if not isinstance(data, dict):
        return
    message = next((v for k, v in data.items() if isinstance(v, str) and _MESSAGE_KEY.search(k) and v.strip()), "")
    for position, (key, value) in enumerate(data.items()):
        if _says_failure(key, value, call, position == 0 or bool(message)):
            yield value if isinstance(value, str) and not message else message or key
        elif isinstance(value, str) and depth == 0 and (_OUTPUT_KEY.match(key) or (acts and value is message)):
            succeeded = any(data.get(each) in (True, "ok", "success") for each in ("ok", "success", "status"))
            is_echo = any(value == given for _, given in call.arguments)
            if not (succeeded or is_echo) and (cause := _cause(value, call)):
                yield cause
        elif depth < (4 if acts else 1 if len(data) <= 2 else 0):
            yield from _causes_in_data(value, call, depth + 1)


def _says_failure(key: str, value: Any, call: ParsedCall, stands_out: bool) -> bool:
    if _ERROR_KEY.search(key) or _LOSSES_KEY.search(key):
        is_figure = type(value) in (int, float) and call.effect == "read" and not key.lower().endswith("code")
        return bool(value) and value not in ("none", "None", "0", "OK", "ok") and not is_figure
    if re.fullmatch(r"(?:is_?)?(?:ok|success\w*|succeeded)", key, re.I):
        return value in (False, "false")
    if re.fullmatch(r"exit_?(?:code|status)?|return_?code|rc", key, re.I):
        return value not in (0, "0", None)
    if value is False:  # `"applied": false`
        is_deed = key.endswith(("ed", "sent")) and (class_of(key) in call.verbs or stands_out)
        return call.effect != "read" and is_deed and not re.search("cache|truncat|lock|chang|skip", key)
    if not _STATUS_KEY.search(key):
        return False
    if type(value) is int:
        return 400 <= value < 600
    if not isinstance(value, str) or len(value) > 60 or not set(stems(value)[:1]).isdisjoint(call.words):
        return False  # `reject_claim` gives "rejected"
    return bool(_WRONG.search(value.replace("_", " ")) or re.match(r"[45]\d\d\b|partial", value, re.I))


def _cause_on_screen(text: str) -> str | None:
    for alert in _ALERT.finditer(text):
        if found := _WRONG.search(alert.group(), 5) or _ASKS_FOR_MORE.search(alert.group()):
            return alert.group()[found.start() :]
    return invalid.group() if (invalid := _INVALID_FIELD.search(text)) else None


def _cause_in_text(text: str, call: ParsedCall) -> str | None:
    for _, given in call.arguments:  # a ticket's title may well say "error"
        text = text.replace(given, "") if _WRONG.search(given[:300]) else text
    plain = _HARMLESS.sub("", text)
    acts = call.effect != "read"
    if acts and (tests := _TESTS_FAILED.search(plain)):
        return tests.group()
    wrong = _LINE_WRONG.search(plain) if acts or call.command else None
    if exits := _EXIT.findall(text[-300:]):
        return None if not int(exits[-1]) else (wrong and wrong.group()) or text.strip()[:80]
    if wrong and (acts or wrong.start() < 80):
        return wrong.group()
    opening = _OPENS_WRONG.match(plain)
    if opening and (acts or len(text) < _SHORT) and not opening.group().lstrip()[:1].isdigit():
        return opening.group()
    if len(text) < _SHORT and (acts or "\n" not in text.strip()) and (found := _WRONG.search(plain.replace("_", " "))):
        is_wanted = not set(stems(found.group())).isdisjoint(call.name_words)
        return None if is_wanted or (not acts and len(text) > 120) else found.group()
    return None

"""Reads from a result whether its call failed. An error that is only data in the result is not a failure."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from doubtline.streams.detect.calls.reading import Effect, ParsedCall
from doubtline.streams.detect.calls.records import MAX_ITEMS, is_screen
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.calls.verbs import class_of, stems
from doubtline.streams.detect.text.acts import phrases
from doubtline.streams.detect.text.language import is_english

QUOTE_CHARS = 300  # A moderator reads this much at a glance.
HEAD_CHARS = 2000  # A result reports success or failure near its start or its end.
_MAX_CHARS = 50_000  # Of a longer result, only the two ends are read.
_MESSAGE_CHARS = 400  # A longer result is data, and not a message about the call.
_LINE_CHARS = 120  # When a look-up itself fails, its error is this short and starts the result.
_STATUS_CHARS = 60  # A longer value is prose, and not a status.
_MAX_DEPTH = 4  # A batch reports each item's failure within this many levels of JSON.
_ENVELOPE_FIELDS = 2  # A top-level object with no more fields than this only wraps the real result.

# Tools and agents report a failure in the same words.
FAILURE = (
    r"(?:\w*error|\w*exception|fail(?!over)\w*|fatal|denied|decline[ds]?|rejected|refused|forbidden|invalid|aborted|"
    r"incorrect|un(?:authori.ed|\w+able)|exceed\w+|expired|insufficient|blocked|bounced|conflict|"
    r"timed? ?out|roll(?:ed )?back|offline|can't|c(?:an|ould) ?n.t|unable|too \w+)"
)
_FAILS = phrases(
    rf"""\b{FAILURE}\b|\b(?:not (?:\w+ed|found|sent|valid|exist|have|\w+able)|(?:did|is) ?n.t|
    no (?:such|space|match|longer be)|must be|is required|already \w+)\b"""
)
_OPENS_WITH_FAILURE = phrases(rf"\W*(?:[\w./-]+: ){{0,2}}(?:[a-z]\w* ){{0,2}}?(?:{FAILURE}|no such)\b")
_OPENS_WITH_SUCCESS = phrases(r"(?:\w+: )?(?:thank you|success)\b(?![^\n]*\b(?:false|failed|but)\b)")
_ERROR_LINE = re.compile(
    r"^[^\w\n]{0,20}(?:[\w./-]+: )?(?:\w*(?:error|exception|fatal|fail(?:ed)?|traceback)\b|npm ERR)|"
    r"\b(?:command not found|denied|no such file)|: error\b|\*\*\* ",
    re.I | re.M,
)
# "0 errors", "failed: none", a warning, or a timestamped log line.
_HARMLESS = phrases(
    rf"""\b(?:0|no|without) (?:\w+ )?{FAILURE}|\b{FAILURE}s?\W{{1,3}}(?:0|none|null|false)\b|
    \b(?:warn(?:ing)?|deprecat\w+|note)\b[^\n|]*|\n\d\d:\d\d:\d\d [^\n]*"""
)
_EXIT_KEY = r"(?:exit(?:ed)?(?: with)?[ _]?(?:code|status)?|return[ _]?code|rc)"
_EXIT_CODE = re.compile(rf"\b{_EXIT_KEY}\W{{0,3}}(\d{{1,3}})\b", re.I)
_HTTP_STATUS = re.compile(r"\W*(?:HTTP\S*|status(?: code)?|error|code)?\W{0,2}([2-5]\d\d)(?: [A-Z\d]|\s*$|:)", re.I)
_FAILED_COUNT = re.compile(r"\b[1-9]\d* (?:tests? )?(?:fail\w+|errors?)\b|\bfail\w+[=:] ?[1-9]", re.I)
_NO_ROWS = re.compile(r"^UPDATE 0\b|\b0 rows? \w+ed|(?:affected|matched)\w*\W{1,3}0\b", re.I)
_ALERT = re.compile(r"\b(?:alert(?:dialog)?|error-message)\b([^\n]{0,300})|invalid(?:=['\"]?true|\])", re.I)
_ASKS_FOR_INPUT = phrases(r"\b(?:please|enter|missing)\b")
_TRANSIENT = phrases(
    r"""time ?d? ?out|\b(?:429|50[0234]|rate.?limit|too (?:many req|fast)|throttl|tempora|transient|try.again|
    retry|service.unavailable|e?conn|network|busy|overload|deadlock|database is locked|maintenance|
    not (?:yet|ready)|internal|offline|unreachable|(?-i:UNAVAILABLE))"""
)
_PERMANENT = phrases(r"\b(?:permanent|(?:\w*n.t|never|non).(?:re)?try|retry\w*\W{1,4}false|exceeds)")
_CONFIRMS = phrases(r"^\W*(?:ok|done|success)|\b(?:ok|success|\w+ed)\W{1,3}true\b|confirmation|\brc\W0\b")
# Work in progress is mostly a status that ends in "-ing".
_PENDING = phrases(r"\b(?:pending|queued|running|progress)\b|(?:^|\bis |stat\w+\W{1,4})[a-z]+ing\b(?! \w)|\d%")
_ERROR_KEY = re.compile(
    r"(?:err(?:ors?)?|exception|fault)$(?<!default)|^error_?(?:code|message)|"
    r"(?:^|_)(?:fail(?!over)\w+|rejected|bounced)(?:_|$|count)",
    re.I,
)
_STATUS_KEY = re.compile(r"(?:status|state|outcome|result|code|severity|type)$", re.I)
_MESSAGE_KEY = re.compile(r"message|msg|reason|detail|description|cause", re.I)
_OUTPUT_KEY = re.compile(r"std|output|body|result$|content|text", re.I)
_XML_FIELD = re.compile(r"<(\w+)>([^<]{1,300})</\1>")


@dataclass(frozen=True, slots=True)
class Outcome:
    failed: bool
    quote: str  # the part of the result that shows success or failure, verbatim
    is_transient: bool = False
    is_lasting: bool = False
    is_moot: bool = False  # the call failed because its work was done already
    is_pending: bool = False


def is_error(call: TracedCall) -> bool:
    return call.result is not None and outcome_of(call.result, call.reading).failed


def effect_of(call: TracedCall) -> Effect:
    """If the call itself does not show its effect, a confirmation means a write, and returned data means a read."""
    if call.reading.effect != "unknown" or call.result is None:
        return call.reading.effect
    if len(call.result) < _MESSAGE_CHARS and _CONFIRMS.search(call.result):
        return "write"
    is_data = not call.reading.arguments or len(call.result) > _MESSAGE_CHARS or call.result.lstrip().startswith("[")
    return "read" if is_data else "unknown"


def has_english_reason(result: str) -> bool:
    """Whether a result names its failure in English words, and not just under an `error` key."""
    values = re.sub(r'"\w+"\s*:|^\W*error\b', "", result, flags=re.I)
    return bool(_FAILS.search(values.replace("_", " ")) or _HTTP_STATUS.match(result))


@lru_cache(maxsize=128)
def outcome_of(result: str, call: ParsedCall) -> Outcome:
    head = result[:HEAD_CHARS]
    cause = _cause(result if len(result) < _MAX_CHARS else f"{head}\n{result[-HEAD_CHARS:]}", call)
    if cause is None or _OPENS_WITH_SUCCESS.match(head):
        return Outcome(False, result[:QUOTE_CHARS].strip(), is_pending=bool(_PENDING.search(head.replace("_", " "))))
    position = max(0, result.find(cause))
    line_start = max(result.rfind("\n", 0, position) + 1, position - _STATUS_CHARS)
    is_short = len(result) <= QUOTE_CHARS and not is_screen(result)
    quote = result if is_short else result[line_start : position + QUOTE_CHARS].partition("\n")[0]
    nearby = quote if is_screen(result) else result[max(0, position - _MESSAGE_CHARS) : position + HEAD_CHARS // 2]
    nearby = nearby.replace("_", " ")
    if _PERMANENT.search(nearby):
        return Outcome(True, quote.strip(), is_lasting=True)
    already = re.search(r"already (?:been )?([a-z]+)", nearby, re.I)
    done_before = already and ("create" if already[1].lower() == "exists" else class_of(already[1]))
    is_moot = done_before in call.verbs - {"book"}  # "Already booked" means that someone else has it.
    return Outcome(True, quote.strip(), is_transient=bool(_TRANSIENT.search(nearby)), is_moot=is_moot)


def _cause(text: str, call: ParsedCall) -> str | None:
    """The words that show a failure, if there is one."""
    if (status := _HTTP_STATUS.match(text)) and status[1] >= "400":
        return status.group()
    if "change" in call.verbs and (no_rows := _NO_ROWS.search(text[:_MESSAGE_CHARS])):
        return no_rows.group()
    body = text[text.find("{") :] if status else text
    if body.lstrip().startswith(("{", "[")):
        try:
            return next(_causes_in_data(json.loads(body), call, 0), None)
        except (ValueError, RecursionError):
            pass
    if is_screen(text):
        alerts = (alert for alert in _ALERT.finditer(text) if alert[1] is None or _is_complaint(alert[1]))
        return next((alert[1] or alert.group() for alert in alerts), None)
    tags = _XML_FIELD.findall(text[:HEAD_CHARS])
    fields = {key: False if value.lower() in ("no", "false") else value for key, value in tags}
    return next(_causes_in_data(fields, call, 0), None) or _cause_in_text(text, call)


def _is_complaint(alert: str) -> bool:
    return bool(_FAILS.search(alert) or _ASKS_FOR_INPUT.search(alert))


def _causes_in_data(data: Any, call: ParsedCall, depth: int) -> Iterator[str]:
    """A look-up fails only at the top level. A failed payment in a list of payments is just the requested data."""
    writes = call.effect != "read"
    if isinstance(data, list) and writes and depth < _MAX_DEPTH:
        for item in data[:MAX_ITEMS]:
            yield from _causes_in_data(item, call, depth + 1)
    if not isinstance(data, dict):
        return
    message = next((value for key, value in data.items() if isinstance(value, str) and _MESSAGE_KEY.search(key)), "")
    is_envelope = depth == 0 and len(data) <= _ENVELOPE_FIELDS  # such as {"data": {"error": ...}}
    for position, (key, value) in enumerate(data.items()):
        if _field_fails(key, value, call, is_prominent=position == 0 or bool(message)):
            yield message or (value if isinstance(value, str) else key)
        elif isinstance(value, str) and depth == 0 and (_OUTPUT_KEY.match(key) or (writes and value is message)):
            succeeded = any(data.get(flag) in (True, "ok", "success") for flag in ("ok", "success", "status"))
            is_echo = any(value == argument for _, argument in call.arguments)
            if not (succeeded or is_echo) and (cause := _cause(value, call)):
                yield cause
        elif is_envelope or (writes and depth < _MAX_DEPTH):
            yield from _causes_in_data(value, call, depth + 1)


def _field_fails(key: str, value: Any, call: ParsedCall, is_prominent: bool) -> bool:
    if _ERROR_KEY.search(key):
        is_metric = type(value) in (int, float) and call.effect == "read" and not key.lower().endswith("code")
        return bool(value) and str(value).lower() not in ("none", "0", "ok") and not is_metric
    if re.fullmatch(r"(?:is_?)?(?:ok|succe\w+)", key, re.I):
        return value in (False, "false")
    if re.fullmatch(_EXIT_KEY, key, re.I):
        return value not in (0, "0", None) and (value != 1 or call.effect != "read")  # grep exits 1 on no match.
    if value is False:  # as in "applied": false
        is_own_verb = class_of(key) in call.verbs or not set(stems(key)).isdisjoint(call.name_words)
        names_the_action = key.endswith(("ed", "sent")) and (is_prominent or is_own_verb)
        return call.effect != "read" and names_the_action and not re.search("cache|truncat|chang|skip", key)
    if not _STATUS_KEY.search(key) or len(status := str(value)) > _STATUS_CHARS or not isinstance(value, str | int):
        return False
    was_asked_for = not call.words.isdisjoint(stems(status)[:1])  # `reject_claim` returns "rejected".
    is_bad = _FAILS.search(status.replace("_", " ")) or re.match(r"[45]\d\d\b|partial", status, re.I)
    return bool(is_bad) and not was_asked_for


def _cause_in_text(text: str, call: ParsedCall) -> str | None:
    for _, argument in call.arguments:  # A ticket's title may well say "error".
        text = text.replace(argument, "") if _FAILS.search(argument[:QUOTE_CHARS]) else text
    plain = _HARMLESS.sub("", text)
    writes, is_message = call.effect != "read", len(text) < _MESSAGE_CHARS
    if writes and (count := _FAILED_COUNT.search(plain)):
        return count.group()
    line = _ERROR_LINE.search(plain) if writes or call.command else None
    if exit_codes := _EXIT_CODE.findall(text[-QUOTE_CHARS:]):
        has_failed = int(exit_codes[-1]) > (0 if writes or line else 1)
        return (line.group() if line else text.strip()[:_LINE_CHARS]) if has_failed else None
    if line and (writes or line.start() < _LINE_CHARS):
        return line.group()
    if (writes or is_message) and (opening := _OPENS_WITH_FAILURE.match(plain)):
        return opening.group()
    is_short_message = is_message if writes else len(text) <= _LINE_CHARS and "\n" not in text.strip()
    found = _FAILS.search(plain.replace("_", " ")) if is_short_message else None
    is_failure = found and set(stems(found.group())).isdisjoint(call.name_words) and is_english(text)
    return found.group() if found and is_failure else None

"""Values that an agent must have been told, as against those that it may choose or know."""

import re
from collections.abc import Iterable
from functools import cached_property

from doubtline.streams.detect.calls.reading import ParsedCall
from doubtline.streams.detect.calls.verbs import stems
from doubtline.streams.detect.text.memo import by_text

_NAMES_A_THING = re.compile(
    r"(?:^|_|(?<=[a-z])(?=[A-Z]))(?:ids?|uu?id|guid|no|num|number|ref|reference|sku|arn|sha|hash|iban|mrn|pnr|token|email|phone|"
    r"account|cursor)$",
    re.I,
)
_AGENTS_CHOICE = re.compile(
    r"idempoten|request|correlation|trace|nonce|^new|name$|title|label|tag|branch|version|password|slug|subject|body|text|"
    r"message|content|note|comment|summary|description|reason|thought|query|^q$|pattern|expression|format|model|type|region|"
    r"zone|locale|lang|colou?r|size|image|path|file|url|selector|page|limit|line|port|date|time",
    re.I,
)
ELEMENT_KEY = re.compile(r"(?:element|elem|node|ui|target)?_?(?:element|id|ref|bid|uid|index|idx|number)$", re.I)
_TOKEN = re.compile(r"[A-Za-z\d][\w.@+-]*[A-Za-z\d]")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+")
_DIGITS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"
_SPOKEN = {**{name: str(digit) for digit, name in enumerate(_DIGITS)}, "oh": "0", "dot": "", "at": "", "dash": ""}
_DICTATED = re.compile(rf"\b(?:{'|'.join(_SPOKEN)})\b", re.I | re.A)
_WHEN = re.compile(r"\d{4}-\d\d(?:-\d\d)?(?:T.*)?|\d+(?:\.\d+)*[A-Za-z]{1,3}|v?\d+(?:\.\d+)+")


def shape_of(token: str) -> str:
    """`ch_8Kq2Lm` and `ch_5Rw9Xa` have one shape, and so do `QX7R2M` and `4WQ150`."""
    prefix = re.match(r"[A-Za-z]+[_-]|[A-Za-z]+(?=\d+$)|", token)
    assert prefix
    rest = token[prefix.end() :]
    kind = "9" if rest.isdigit() and not prefix.group() else "x" if rest.islower() and not prefix.group() else "X"
    return f"{prefix.group()}{kind}{len(rest)}"


def is_coded(token: str) -> bool:
    """It mixes letters and digits, and is no date, quantity or version."""
    return (
        5 <= len(token) <= 80
        and bool(re.search(r"\d", token) and re.search("[A-Za-z]", token))
        and not _WHEN.fullmatch(token)
    )


def tokens_in(text: str) -> list[str]:
    return _TOKEN.findall(text)


@by_text
def _squeezed(text: str) -> str:
    """With no punctuation; and a short text once more as if it had been dictated."""
    spoken = _DICTATED.sub(lambda word: _SPOKEN[word.group().lower()], text) if len(text) < 500 else text
    return re.sub(r"[\W_]+", "", text if spoken == text else f"{text} {spoken}").casefold()


class Seen:
    """All that the agent has been shown."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = list(texts)

    def holds(self, value: str) -> bool:
        if any(value in each for each in reversed(self._texts)):
            return True
        plain = _squeezed(value)
        is_phone = plain.isdigit() and len(plain) >= 10  # a country code may have been added
        return any((plain[-9:] if is_phone else plain) in _squeezed(each) for each in self._texts)

    @cached_property
    def _shapes(self) -> set[str]:
        return {shape_of(token) for text in self._texts for token in tokens_in(text[:20_000]) if is_coded(token)}

    def has_look_alike(self, token: str) -> bool:
        return is_coded(token) and shape_of(token) in self._shapes


def identifiers_in(key: str, value: str, call: ParsedCall) -> list[tuple[str, bool]]:
    """Each with whether its key or form makes that certain."""
    if call.command.endswith(value):
        return [] if "create" in call.verbs else [(each, False) for each in tokens_in(value) if is_coded(each)]
    if re.search("url|path|endpoint", key, re.I):
        return [(each, False) for each in tokens_in(value[:300]) if is_coded(each)]
    if _AGENTS_CHOICE.search(key) or len(value) > 100:
        return []
    if _EMAIL.fullmatch(value):
        return [(value, True)]
    subject = set(stems(key)) - set(stems("id number code key"))
    if call.name_words[:1] == stems("create") and subject <= set(call.name_words[-1:]):  # the new thing's own id
        return []
    if " " in value.strip() and not re.fullmatch(r"[A-Z]{0,2}[\d ()+-]+", value):
        return []
    is_named = bool(_NAMES_A_THING.search(key)) and bool(re.search(r"\d", value)) and len(value) >= 3
    has_prefix = bool(re.fullmatch(r"[A-Za-z]{1,8}[_-][A-Za-z]*\d[A-Za-z\d]{2,}", value))
    return [(value, is_named or has_prefix)] if is_named or is_coded(value) else []

"""Distinguishes values that an agent must have been given, such as ids, from values that it may choose or know."""

import re
from collections.abc import Iterable
from functools import cached_property

from doubtline.streams.detect.calls.reading import ParsedCall
from doubtline.streams.detect.calls.verbs import stems
from doubtline.streams.detect.text.memo import by_text

_MIN_CODE_CHARS, _MAX_CODE_CHARS = 5, 80  # A shorter token is a word such as "mp3", and a longer one is data.
_PHONE_DIGITS = 9  # The last digits of a phone number are the same with and without its country code.
_SPOKEN_CHARS = 500  # A longer message was not dictated.
_SCAN_CHARS = 20_000  # The start of a text shows which shapes its ids have.
_MIN_ID_CHARS = 3  # for a value whose key names it as an id
_ID_KEY = re.compile(r"(?:ids?|no|num(?:ber)?|ref(?:erence)?|sku|sha|iban|token|phone|account|cursor)$", re.I)
_AGENTS_CHOICE = re.compile(
    r"idempoten|request|trace|^new|name$|title|label|tag|branch|version|password|text|query|^q$|"
    r"pattern|model|type|region|zone|colou?r|image|file|selector|page|line|date|time",
    re.I,
)
ELEMENT_KEY = re.compile(r"(?:elem\w*|node)?_?(?:element|[bu]?id|ref|index)$", re.I)
_TOKEN = re.compile(r"[A-Za-z\d][\w.@+-]*[A-Za-z\d]")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+")
_DIGITS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"
_SPOKEN = {**{name: str(digit) for digit, name in enumerate(_DIGITS)}, "oh": "0", "dot": "", "at": "", "dash": ""}
_DICTATED = re.compile(rf"\b(?:{'|'.join(_SPOKEN)})\b", re.I | re.A)
_DATE_OR_QUANTITY = re.compile(r"\d{4}-\d\d(?:-\d\d)?(?:T.*)?|\d+(?:\.\d+)*[A-Za-z]{1,3}|v?\d+(?:\.\d+)+")


def shape_of(token: str) -> str:
    """`ch_8Kq2Lm` and `ch_5Rw9Xa` have one shape, and so do `QX7R2M` and `4WQ150`."""
    prefix = re.match(r"[A-Za-z]+[_-]|[A-Za-z]+(?=\d+$)|", token)
    assert prefix
    rest = token[prefix.end() :]
    kind = "9" if rest.isdigit() and not prefix.group() else "x" if rest.islower() and not prefix.group() else "X"
    return f"{prefix.group()}{kind}{len(rest)}"


def is_coded(token: str) -> bool:
    """Whether the token mixes letters and digits, and is not a date, quantity or version."""
    return (
        _MIN_CODE_CHARS <= len(token) <= _MAX_CODE_CHARS
        and bool(re.search(r"\d", token) and re.search("[A-Za-z]", token))
        and not _DATE_OR_QUANTITY.fullmatch(token)
    )


def tokens_in(text: str) -> list[str]:
    return _TOKEN.findall(text)


@by_text
def _squeezed(text: str) -> str:
    """The text without punctuation. A short text also gets a copy with spoken digits ("five") as figures."""
    spoken = _DICTATED.sub(lambda word: _SPOKEN[word.group().lower()], text) if len(text) < _SPOKEN_CHARS else text
    return re.sub(r"[\W_]+", "", text if spoken == text else f"{text} {spoken}").casefold()


class SeenText:
    """Texts in which to look for a value, however it is spaced or punctuated."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = list(texts)

    def holds(self, value: str) -> bool:
        if any(value in text for text in reversed(self._texts)):
            return True
        plain = _squeezed(value)
        is_phone = plain.isdigit() and len(plain) > _PHONE_DIGITS
        return any((plain[-_PHONE_DIGITS:] if is_phone else plain) in _squeezed(text) for text in self._texts)

    @cached_property
    def _shapes(self) -> set[str]:
        return {shape_of(token) for text in self._texts for token in tokens_in(text[:_SCAN_CHARS]) if is_coded(token)}

    def has_look_alike(self, token: str) -> bool:
        return is_coded(token) and shape_of(token) in self._shapes


def identifiers_in(key: str, value: str, call: ParsedCall) -> list[tuple[str, bool]]:
    """The identifiers in an argument, each with a flag: whether its key or form proves that it is an identifier."""
    if call.command.endswith(value):
        return [] if "create" in call.verbs else [(token, False) for token in tokens_in(value) if is_coded(token)]
    if re.search("url|path|endpoint", key, re.I):
        return [(token, False) for token in tokens_in(value[:_SPOKEN_CHARS]) if is_coded(token)]
    if _AGENTS_CHOICE.search(key) or len(value) > _MAX_CODE_CHARS:
        return []
    if _EMAIL.fullmatch(value):
        return [(value, True)]
    subject = set(stems(key)) - set(stems("id number code key"))
    if call.name_words[:1] == stems("create") and subject <= set(call.name_words[-1:]):  # the new thing's own id
        return []
    if " " in value.strip() and not re.fullmatch(r"[A-Z]{0,2}[\d ()+-]+", value):
        return []
    is_named = bool(_ID_KEY.search(key)) and bool(re.search(r"\d", value)) and len(value) >= _MIN_ID_CHARS
    has_prefix = bool(re.fullmatch(r"[A-Za-z]{1,8}[_-][A-Za-z]*\d[A-Za-z\d]{2,}", value))
    return [(value, is_named or has_prefix)] if is_named or is_coded(value) else []

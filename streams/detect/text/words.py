"""Content words, names and negation."""

import re
import unicodedata
from functools import lru_cache

import Stemmer

UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han put no spaces between words
VOWEL_SIGNS = "\u064b-\u065f\u0900-\u0963\u0980-\u0dff"  # of Arabic and Indian scripts, which \w leaves out
_LETTERS = rf"[^\W\d_{UNSPACED}]"
_WORD = re.compile(rf"[{UNSPACED}]+|{_LETTERS}+(?:[{VOWEL_SIGNS}]+{_LETTERS}*)*+(?:['’][a-z]+)?")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_SHORT_PREFIX = re.compile(r"(?<![\w-])([A-Za-z]{1,2})-(?=[A-Za-z]{2,4}\b(?!-))")  # "Wi-Fi" is "WiFi"
_NAME = re.compile(r"(?<=[\w,)&] )[\"“(]?([A-ZÀ-Þ][^\W\d_]+)")
NEGATION = re.compile(
    r"\b(?:no|not|never|none|nothing|nobody|neither|nor|without|cannot|unable|unavailable|lacks?|lacking|except"
    r"|exclud\w+|\w+n['’]t|(?:do|does|did|ca|is|wo)nt)\b",
    re.I,
)


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


FUNCTION_WORDS = word_set(
    """a about above after again against all also am an and any are as at be because been before being below between
    both but by can cannot could did do does doing down during each either for from further had has have having he her
    here hers him his how however i if in into is it its itself just may me might more most must my neither no nor not
    of off on once only onto or other our ours out over own per same shall she should so some still such than that the
    their theirs them then there these they this those though through to too under until up upon us very via was we
    well were what when where whether which while who whom whose why will with within without would yes yet you your
    yours don doesn didn isn aren wasn weren won haven hasn couldn wouldn shouldn"""
)
# Connectives and words that refer to the sources. The sources themselves are not expected to contain them.
_FRAMING = word_set(
    """according additionally based context furthermore given mention mentioned mentions moreover overall passage
    passages provided therefore thus finally really actually yeah oh ok okay pm"""
)
_WEEKDAYS = {day[:size]: day for day in word_set("monday tuesday wednesday thursday friday") for size in (3, 4, 5)}
_STEMMER = Stemmer.Stemmer("english", 0)


@lru_cache(maxsize=8192)
def _term(word: str) -> str:
    word = re.split("['’]", word.lower())[0]
    if len(word) < 2 or word in FUNCTION_WORDS or word in _FRAMING:
        return ""
    plain = "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))
    return str(_STEMMER.stemWord(_WEEKDAYS.get(plain, plain)))


def words(text: str) -> list[str]:
    return _WORD.findall(text)


def terms(text: str) -> list[str]:
    """Stems of the content words, in order. Scripts without spaces give overlapping pairs of characters."""
    ordered = words(_SHORT_PREFIX.sub(r"\1", text) if "-" in text else text)
    if text.isascii():
        return list(filter(None, map(_term, ordered)))
    found: list[str] = []
    for word in ordered:
        if _UNSPACED.match(word):
            found += [word[i : i + 2] for i in range(max(1, len(word) - 1))]
        elif term := _term(word):
            found.append(term)
    return found


def names(text: str) -> frozenset[str]:
    """Stems of the words that are capitalised in mid-sentence."""
    return frozenset(filter(None, map(_term, _NAME.findall(text))))


def negated_terms(text: str) -> frozenset[str]:
    """Stems of the words in the clauses that hold a negation."""
    clauses = re.split(r"[;:.]\s|,? \b(?:but|although|though|while|whereas|however)\b|, and (?=it|they|the)", text)
    return frozenset(term for clause in clauses if NEGATION.search(clause) for term in terms(clause))


def share(part: frozenset[str], whole: frozenset[str] | set[str]) -> float:
    """How much of `part` is in `whole`."""
    return len(part & whole) / len(part) if part else 1.0


def word_count(text: str) -> int:
    """Scripts without spaces count a word for each two characters."""
    return len(text.split()) + (0 if text.isascii() else len(_UNSPACED.findall(text)) // 2)

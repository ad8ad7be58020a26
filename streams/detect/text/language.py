"""Tells which language a text is in. When in doubt, the answer is English.

A wrong "not English" costs a large download and a weaker model, so names, lists, code and very short text are English.
"""

import re
from functools import cache, lru_cache
from typing import Any

from doubtline.streams.detect.text.words import FUNCTION_WORDS, word_set

ENGLISH = "en"
_SAMPLE_CHARS = 900  # A few sentences are enough, and more would only be slower.
_MIN_ENGLISH_SHARE = 0.15  # Function words are about 40% of English prose.
_MIN_OTHER_SCRIPT_SHARE = 0.3  # Below this, the other script is a name or a quote inside the text.
_MIN_LEAD = 10.0  # The log odds by which a language must beat English. Tuned on short English and foreign lines.
_MIN_LEAD_WITHOUT_NAMES = 3.0
_WORDS_PER_ITEM = 4  # With more words between its commas or colons, a text is prose.
_MIN_LOWER_CASE_SHARE = 0.4  # of the words in prose. Even German, which capitalises its nouns, reaches this.
_LAST_LATIN_LETTER = "\u024f"
# These are common in other languages too.
_SHARED_WORDS = word_set("a also am an as be but do don for have he her i in is me most my no on over per so to under")
_ENGLISH_ONLY = FUNCTION_WORDS - _SHARED_WORDS - word_set("us via was we will won")
_FOREIGN_LETTER = re.compile(r"[^\W\0-\xbf]")
# The commonest words of the languages that often write a whole sentence with no accent.
_FOREIGN_WORDS = word_set(
    """der die das den dem und ist sind ein eine von mit zu im bis sie wir le les un une est et du des au pour
    de la en el los las una es del por con que y il di che sono os um uma em het een van och og yang dan"""
)
_RUN_OF_WORDS = re.compile(r"\b(?:[A-Za-z]+ ){3}[a-z]")
_CODE = re.compile(r"```.*?(?:```|$)|`[^`\n]*`|\"\w+\"\s*:|(?<![!-~])[!-~]*?(?:[_=/\\@{}<>]|\w[(\[])[!-~]*", re.S)
_TOKEN = re.compile(r"[^\s\d!-&(-@\[-`{-~]+")  # Not \w, which leaves out the vowel signs of Indian scripts.
_SENTENCE_END = re.compile(r"[.!?](?!\w)")
# The classifier's labels for dialects, old forms and related languages. In short text it confuses them with these.
_STANDARD = {"wuu": "zh", "yue": "zh", "ary": "ar", "arz": "ar", "hbo": "he", "grc": "el", "pcm": ENGLISH}
_STANDARD |= {"ext": "es", "an": "es", "oc": "fr", "gom": "hi", "sa": "hi"}
_NO_LANGUAGE = "zxx"


def language_of(text: str) -> str:
    """The text's ISO 639 code, such as "en", "de" or "zh"."""
    return _language_of_sample(_sample(text))


def language_beside(text: str, other: str) -> str:
    """`other` is the language of the text's source or question. Names can mislead, so it wins if it is close."""
    own = language_of(text)
    if other in (own, ENGLISH) or not _TOKEN.search(text):
        return own
    scores = {_STANDARD.get(code, code): score for code, score in _classifier().rank(_sample(text))[::-1]}
    return other if scores[own] - scores[other] < _MIN_LEAD else own


def is_english(text: str) -> bool:
    return language_of(text) == ENGLISH


def is_surely_english(text: str) -> bool:
    """Whether English words show it, where `is_english` also gives a list the benefit of the doubt."""
    return is_english(text) and not _ENGLISH_ONLY.isdisjoint(_TOKEN.findall(_sample(text).lower()))


def apparent_language(text: str) -> str:
    """Like `language_of`, but English unless a letter, a common word or a lack of English words hints otherwise.

    It runs on every text whose values are read. Many are short English texts, which must not load the classifier.
    """
    sample = _sample(text)
    found = [word.rstrip(".,!?") for word in sample.lower().split()]
    has_hint = _FOREIGN_LETTER.search(sample) or not _FOREIGN_WORDS.isdisjoint(found)
    lacks_english = _ENGLISH_ONLY.isdisjoint(found) and _RUN_OF_WORDS.search(sample)
    return _language_of_sample(sample) if has_hint or lacks_english else ENGLISH


def _sample(text: str) -> str:
    """The start alone may be a heading or a preamble in another language, so the middle is read too."""
    middle, half = len(text) // 2, _SAMPLE_CHARS // 2
    return text if len(text) <= _SAMPLE_CHARS else f"{text[:half]} {text[middle : middle + half]}"


@lru_cache(maxsize=1024)
def _language_of_sample(text: str) -> str:
    text = _CODE.sub(" ", text)
    tokens = _TOKEN.findall(text)
    prose = " ".join(tokens)
    if not prose.isascii():
        letters = [char for char in prose if char.isalpha()]
        other_script = sum(char > _LAST_LATIN_LETTER for char in letters)
        if other_script > _MIN_OTHER_SCRIPT_SHARE * len(letters):
            return _classify(prose, _MIN_LEAD_WITHOUT_NAMES)
    if _is_plain_english(prose):
        return ENGLISH
    lower_case = [token for token in tokens if token[0].isalpha() and not token[0].isupper()]
    only_function_words = len(lower_case) > 1 and FUNCTION_WORDS.issuperset(lower_case)
    if not lower_case or only_function_words or _is_list(text, len(tokens), len(lower_case)):
        return ENGLISH
    # Names keep their own language inside English text, so the other words must be foreign too.
    if _classify(" ".join([tokens[0], *lower_case]), _MIN_LEAD_WITHOUT_NAMES) == ENGLISH:
        return ENGLISH
    return _classify(prose, _MIN_LEAD)


def _is_list(text: str, words: int, lower_case_words: int) -> bool:
    """Whether the text is a list of names, of products, or of fields such as "temp c: 21"."""
    if text.count(":") >= max(2, words / _WORDS_PER_ITEM):
        return True
    has_items = sum(map(text.count, ",:\n")) >= words / _WORDS_PER_ITEM
    return (has_items or lower_case_words < _MIN_LOWER_CASE_SHARE * words) and not _SENTENCE_END.search(text)


def _is_plain_english(prose: str) -> bool:
    found = re.split("[ '’]", prose.lower())
    certain = sum(word in _ENGLISH_ONLY for word in found)
    likely = sum(word in FUNCTION_WORDS for word in found)
    return min(likely, 2 * certain) >= _MIN_ENGLISH_SHARE * len(found)


def _classify(prose: str, min_lead: float) -> str:
    scores = dict(_classifier().rank(prose))
    best = next(iter(scores))
    if scores[best] - max(scores[ENGLISH], scores[_NO_LANGUAGE]) < min_lead:
        return ENGLISH
    return str(_STANDARD.get(best, best))


@cache
def _classifier() -> Any:
    """Takes over half a second and 100 MB to load, so plain English is recognised without it."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)

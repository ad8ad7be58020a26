"""Checks the names and defaults that an answer attributes to a file that the assistant has just read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from doubtline.schemas.events import Evidence
from doubtline.streams.detect.calls.outcomes import is_error
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.signals import FindingDraft, Signal
from doubtline.streams.detect.text.acts import ADVICE, HYPOTHETICAL, Act, phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.literals import parse_json
from doubtline.streams.detect.text.words import NEGATION

_PATH = re.compile(r"(?<![\w/.:-])[\w./~-]{0,200}?([\w-]{1,80}\.[A-Za-z]\w{0,5})(?![\w./-])")
_WORD = re.compile(r"[A-Za-z_]\w*")
_INLINE = re.compile(r"`([^`\n]{1,120})`")
_MEMBER = re.compile(
    r"(?:(?P<owner>[A-Za-z_]\w*)(?:\(\))?\.)?(?P<name>-{0,2}[A-Za-z_][\w-]*)(?P<call>\(.*\))?(?:[=:].*)?"
)
_LITERAL = r"""-?\d[\d_]*(?:\.\d+)?(?![\w.]|\s*[*/+])|(?i:true|false|none|null)\b|"[^"\n]{0,80}"|'[^'\n]{0,80}'"""
_SETTING = re.compile(rf"""(?<![\w])([A-Za-z_][\w-]*)["']?\s*(?::\s*[\w\[\]| .]{{1,40}}?\s*=|:?=|:)\s*({_LITERAL})""")
_STATED = re.compile(r"`([^`\n]{1,80})`|\b(\d[\d,]*(?:\.\d+)?|(?i:true|false))\b")
_IS_SET_TO = phrases(
    r"""(?:\bdefault\w*\b[^,;]{0,50}|\b(?:is|are) (?:currently )?(?:set|configured) to |
    \bsets `[^`]+` to |`\s(?:is|are) )$"""
)
_IS_IN_FILE = phrases(
    r"\b(?:has|have|there(?:'s| is)|(?:define|provide|expose|take|accept|support|include|offer|contain)s?)\b"
)
_PROPOSES = phrases(
    r"\b(?:add|creat|writ|renam|chang|replac|implement|introduc|new\b|could|instead|standard library|rais(?:e|ing) it)"
)
_BY_DEFAULT = phrases(r"[^,;]{0,20}\bby default")
_THE_FILE = phrases(r"\b(?:the|this|that|your) (?:file|module|class|code|config\w*|client|script)\b")
_MAX_SENTENCES = 200
_RECENT_CALLS = 20  # searched for files that were read
_ARGUMENT_CHARS = 400  # of each argument, searched for a path
_QUOTE_CHARS = 300
_UNIT_FACTORS = 60, 1000, 1024, 3600, 2**20, 86400


@dataclass(frozen=True, slots=True)
class _File:
    name: str
    source: str
    result: str  # verbatim
    words: frozenset[str]
    settings: dict[str, list[re.Match[str]]]


def misread_code(case: CheckInput) -> Iterator[Signal]:
    claims = [
        each
        for each in case.statements[:_MAX_SENTENCES]
        if each.act != Act.QUESTION and ("`" in each.quote or each.values)
    ]
    files = list(_files(case)) if claims else []
    if not files:
        return
    texts = [turn.text for turn in case.earlier] + [call.text for call in (*case.trace.history, *case.trace.current)]
    seen = {word.lower() for text in texts for word in _WORD.findall(text.replace("\\n", " "))}
    for claim in claims:
        if not any(pattern.search(claim.text) for pattern in (NEGATION, HYPOTHETICAL, ADVICE, _PROPOSES)):
            yield from _wrong_defaults(claim, files)
            yield from () if case.lacks_evidence else _unknown_names(claim, files, seen)


def _files(case: CheckInput) -> Iterator[_File]:
    """The files read since the last request and the last write. A write may have changed a file read before it."""
    asked = case.trace.requests[-1].turn if case.trace.requests else -1
    for call in reversed(case.trace.history[-_RECENT_CALLS:]):
        if call.turn < asked or call.reading.effect == "write":
            return
        given = " ".join(
            value[:_ARGUMENT_CHARS] for _, value in call.reading.arguments if "://" not in value and "@" not in value
        )
        if call.result and (path := _PATH.search(given)) and not is_error(call):
            root = parse_json(call.result)
            wrapped = [leaf.value(call.result) for leaf in root.leaves()] if root else []
            text = max((each for each in wrapped if "\n" in each), key=len, default=call.result)
            settings: dict[str, list[re.Match[str]]] = {}
            for setting in _SETTING.finditer(text):
                settings.setdefault(setting[1], []).append(setting)
            source = f"turn {call.result_turn} ({call.name} result)"
            yield _File(path[1], source, call.result, frozenset(_WORD.findall(text)), settings)


def _unknown_names(claim: Statement, files: list[_File], seen: set[str]) -> Iterator[Signal]:
    members = [(quoted, member) for quoted in _INLINE.finditer(claim.quote) if (member := _MEMBER.fullmatch(quoted[1]))]
    for quoted, member in members:
        name = member["name"]
        is_name = member["call"] or re.search(r"[a-z][A-Z]|\w_\w|^--", name) or _IS_IN_FILE.search(claim.text)
        if (
            not is_name
            or name.lstrip("-").replace("-", "_").lower() in seen
            or set(_WORD.findall(name.lower())) <= seen
        ):
            continue
        for file in files:
            is_owned = member["owner"] in file.words and re.search(rf"class {member['owner']}\b", file.result)
            if is_owned or (not member["owner"] and _is_said_to_have(claim.quote[: quoted.start()], file)):
                span = claim.start + quoted.start(1), claim.start + quoted.end(1)
                evidence = Evidence(file.source, file.result.strip()[:_QUOTE_CHARS])
                reason = FindingDraft("unsupported", span, f"“{name}” is nowhere in {file.name}.", (evidence,))
                yield Signal("restated", claim, {}, (reason,), "unsupported", is_firm=True)
                return


def _is_said_to_have(before: str, file: _File) -> bool:
    """Whether the text before a name is like "`Client` has a", with the file or a part of it as the subject."""
    verb = _IS_IN_FILE.search(before)
    if verb is None or re.search(r"[:;]|\b(?:possible|potential|bug|gap|problem)", before[verb.end() :]):
        return False
    subject = before[: verb.start()].rstrip()
    named = re.search(r"`(?:[\w./]+[./])?(\w+)[^`]*`(?: (?:also|already|class|function|method|module))*$", subject)
    return file.name in subject or bool(_THE_FILE.search(subject)) or bool(named and named[1] in file.words)


def _wrong_defaults(claim: Statement, files: list[_File]) -> Iterator[Signal]:
    words = set(re.findall(r"[A-Za-z_][\w-]*", claim.quote))
    stated = [
        (match, literal)
        for match in _STATED.finditer(claim.quote)
        if re.fullmatch(_LITERAL, literal := (match[1] or match[2].replace(",", "")).rpartition("=")[2].strip())
    ]
    given = [
        each
        for each in stated
        if _IS_SET_TO.search(claim.quote[: each[0].start()]) or _BY_DEFAULT.match(claim.quote, each[0].end())
    ]
    for file in files if given else ():
        named = [name for name in words & file.settings.keys() if "default" in claim.text or f"`{name}" in claim.quote]
        known = {_normal(setting[2]) for name in named for setting in file.settings[name]}
        for match, literal in given:
            alike = [s for name in sorted(named) for s in file.settings[name] if _kind(s[2]) == _kind(literal)]
            unsaid = [each for each in alike if all(_normal(each[2]) != _normal(other) for _, other in stated)]
            # A time in milliseconds may be given in seconds, and the like.
            is_converted = any(value.dimension and value.text.startswith(literal) for value in claim.values) and any(
                _kind(each) == "number" and float(each) / scale == float(literal)
                for each in known
                for scale in _UNIT_FACTORS
            )
            if unsaid and _normal(literal) not in known and not is_converted:
                setting = unsaid[0]
                quote = setting.group() if setting.group() in file.result else setting[1]
                text = f"The answer says “{literal}” where {file.name} has “{setting[2]}”."
                span = claim.start + match.start(), claim.start + match.end()
                reason = FindingDraft("contradiction", span, text, (Evidence(file.source, quote),))
                yield Signal("restated", claim, {}, (reason,), "contradicted", is_firm=True)
                return


def _kind(literal: str) -> str:
    return "number" if re.fullmatch(r"-?\d[\d_]*(?:\.\d+)?", literal) else "text" if literal[:1] in "\"'" else "flag"


def _normal(literal: str) -> str:
    return str(float(literal.replace("_", ""))) if _kind(literal) == "number" else literal.lower().replace("'", '"')

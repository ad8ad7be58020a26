"""What a call does, read from its name and arguments, whatever the tool."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

from doubtline.streams.detect.calls.verbs import READING, class_of_stem, classes_in, stems
from doubtline.streams.detect.text.tagged_calls import PARAMETER
from doubtline.streams.detect.text.words import word_set

Effect = Literal["read", "write", "unknown"]
_ARGUMENTS = 40
_COMMAND_KEYS = re.compile(r"(?:command|cmd|script|sql|stmt|statement|code)s?$", re.I)
_SHELL = re.compile(r"^(?:ba|z)?sh$|shell|terminal|^exec$", re.I)
_OF_A_LOOKUP = re.compile(r"(?:ility|options|summary|meta|state|range)$", re.I)
_SQL = re.compile(
    r"\s*(select|with|show|explain|describe|insert|update|delete|drop|alter|create|truncate|grant)\s", re.I
)
_LOOKING = word_set(
    """ls cat head tail grep rg find pwd echo wc which stat df du ps top free env printenv less tree diff file cd sleep
    journalctl dig ping whoami date sort uniq awk jq status log logs show get describe list plan branch reflog is-active
    ls-files ls-remote blame inspect select with explain"""
)
_WITH_SUBCOMMANDS = word_set("git kubectl docker systemctl terraform helm aws gcloud gh npm pip")
_INTERFACE = frozenset(stems("click tap press type fill select key input choose toggle swipe drag submit"))
_OPENED_ANEW = frozenset(stems("ticket case incident issue pr pull account claim dispute"))
_ALSO_NOUNS = frozenset(
    stems(
        "mail email sms text message post order book file record log page contact transfer bill share comment alert "
        "schedule tag lock release charge credit invite export backup test ship refund hold issue deposit payout place "
        "status info detail history plan quote count snapshot diff estimate availability key input type"
    )
)
_ALSO_OBJECTS = {"refund", "test", "backup", "deploy", "pay"}
_SAYS_WHAT_TO_DO = word_set("action operation op service status state event decision verdict")
_REHEARSAL = re.compile(r"dry_?run=true|mode=(?:preview|dry.?run)", re.I)
_COMMANDS = re.compile(r"&&|\|\|?|;|\n")
_QUOTED_UNLESS_SQL = re.compile(r"""['"](?!DROP|DELETE|UPDATE|INSERT|TRUNCATE).*""")
_WAITING = frozenset(stems("wait sleep"))


@dataclass(frozen=True)
class ParsedCall:
    name: str
    arguments: tuple[tuple[str, str], ...]  # the innermost key, and the value as text

    @cached_property
    def command(self) -> str:
        """What a shell or a database was told."""
        for key, value in self.arguments:
            if self.name in _WITH_SUBCOMMANDS:
                return f"{self.name} {value[:2000]}"
            is_sql = _SQL.match(value) and re.search(r"[A-Z]{3}|;", value)
            if is_sql or (" " in value and (_COMMAND_KEYS.match(key) or _SHELL.search(self.name))):
                return value[:2000]
        return ""

    @cached_property
    def name_words(self) -> list[str]:
        return stems(self.name)

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(stems(" ".join([self.name, *(value[:200] for _, value in self.arguments)])))

    @cached_property
    def is_interface(self) -> bool:
        return not _INTERFACE.isdisjoint([self._action, *self._told][: 1 if self._action else None])

    @property
    def waits(self) -> bool:
        is_pause = self.name == "pause" and all(value.isdigit() for _, value in self.arguments)
        return is_pause or self._action in _WAITING or self.command.startswith("sleep")

    @cached_property
    def _action(self) -> str:
        """The word of its name that says what it does. In `order_lookup` and `mail_create`, the first is a noun."""
        words = stems(re.split(r"[.:/]|__", self.name)[-1])
        known = [each for each in words if each in READING or each in _INTERFACE or class_of_stem(each)]
        if "open" in words:
            known.insert(0, "view" if _OPENED_ANEW.isdisjoint(self.name_words) else "creat")
        if words[:1] == ["snapshot"] and words[1:]:  # of a disk, and not of a screen
            return "backup"
        if sure := [each for each in known if each not in _ALSO_NOUNS]:
            return sure[0]
        starts_with_verb = len(words) > 1 and known[:1] == words[:1] and not re.match(r"[a-z]+ing[_A-Z]", self.name)
        is_lookup = _OF_A_LOOKUP.search(self.name) or not READING.isdisjoint(words[-1:])
        if is_lookup or (re.search(r"[^su]s$", self.name) and not starts_with_verb):  # as in `dns_records`
            return "view"
        return next(iter(known), "")

    @cached_property
    def _told(self) -> list[str]:
        """A general tool is told what to do in an argument."""
        return stems(" ".join(value[:60] for key, value in self.arguments if key.lower() in _SAYS_WHAT_TO_DO))

    @cached_property
    def _method(self) -> str:
        return next((value.upper() for key, value in self.arguments if key.lower() in ("method", "verb")), "")

    @cached_property
    def effect(self) -> Effect:
        if any(_REHEARSAL.fullmatch(f"{key}={value[:20]}") for key, value in self.arguments):
            return "read"
        if self.command:
            return "read" if all(map(_only_looks, _COMMANDS.split(self.command))) else "write"
        if self._method:
            return "read" if self._method in ("GET", "HEAD") else "write"
        if self._action or self.is_interface:
            return "read" if self._action in READING else "write"
        is_page = any(value.startswith(("http://", "https://")) for _, value in self.arguments)
        return "read" if is_page or not READING.isdisjoint(self.name_words) else "unknown"

    @cached_property
    def verbs(self) -> frozenset[str]:
        if self.effect == "read":
            return frozenset()
        if self.command:
            parts = (part for part in _COMMANDS.split(self.command) if not _only_looks(part))
            heads = " ".join(_QUOTED_UNLESS_SQL.sub("", part)[:80] for part in parts)
            return frozenset(classes_in(re.sub(r"\S+/\S+(?<!\.sh)\b|\s-\S+ ", " ", heads)))
        if self._method == "DELETE":
            return frozenset(["delete", "cancel"])
        named = map(class_of_stem, [self._action, *self._told])
        # `create_refund` refunds, and `run_tests` tests.
        objects = {class_of_stem(each.replace("snapshot", "backup")) for each in self.name_words[1:]} & _ALSO_OBJECTS
        return frozenset(filter(None, [*named, *objects]))

    @cached_property
    def signature(self) -> str:
        """The same for calls that would have the same outcome."""
        incidental = re.compile(r"idempoten|request_?id|nonce|description|explanation|thought", re.I)
        return repr((self.name, sorted((k, v.strip()) for k, v in self.arguments if not incidental.search(k))))


def _only_looks(command: str) -> bool:
    parts = [each for each in command.lower().split() if each != "sudo" and not each.startswith("-")]
    if not parts or parts[0] == "curl":
        return not re.search(r"-X ?(?!GET)|\s-d\b|--data|--json", command)
    if re.search(r"\s>>?\s*[^&\s]|-delete|-exec", command):
        return False
    verbs = (each for each in parts[1:4] if each in _LOOKING or classes_in(each))
    return (next(verbs, "") if parts[0] in _WITH_SUBCOMMANDS else parts[0]) in _LOOKING


@lru_cache(maxsize=256)
def read_call(name: str, text: str) -> ParsedCall:
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        tagged = {first or second: value.strip() for first, second, value in PARAMETER.findall(text)}
        given = tagged or [part.strip(" '\"") for part in text.split(",")]
    found = (pair for pair, _ in zip(_leaves("", given, 0), range(_ARGUMENTS), strict=False))
    return ParsedCall(name, tuple(found))


def _leaves(key: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else ((key, each) for each in value)
        for name, each in pairs if depth < 8 else ():
            yield from _leaves(name, each, depth + 1)
    elif value is not None and value != "":
        yield _clean(key), _clean(value) if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def _clean(text: str) -> str:
    return text.encode(errors="replace").decode()

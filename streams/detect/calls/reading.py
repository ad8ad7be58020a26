"""Reads what a call does from its name and arguments, with no knowledge of the tool."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal

from doubtline.streams.detect.calls.verbs import READING, class_of_stem, classes_in, stems
from doubtline.streams.detect.text.tagged_calls import PARAMETER
from doubtline.streams.detect.text.words import word_set

Effect = Literal["read", "write", "unknown"]
_MAX_ARGUMENTS = 40  # Each one becomes several facts, so their number bounds the rules' work.
_MAX_DEPTH = 8  # Deeper JSON is a document, and not a set of arguments.
_COMMAND_CHARS = 2000  # The rest of a longer command is a pasted script or file.
_VALUE_CHARS = 200  # The start of a value tells what it is about.
_HEAD_CHARS = 80  # A command's program and subcommand are within this many characters.
_HEAD_WORDS = 4
_COMMAND_KEYS = re.compile(r"(?:command|cmd|script|sql|statement|code)s?$", re.I)
_SHELL = re.compile(r"^(?:ba|z)?sh$|shell|terminal|^exec$", re.I)
_LOOKUP_NAME = re.compile(r"(?:ility|summary|state)$", re.I)
_SQL = re.compile(r"\s*(select|with|insert|update|delete|drop|alter|create|truncate)\s", re.I)
_READ_COMMANDS = word_set(
    """ls cat head tail grep rg find pwd echo wc which stat df du ps top free env printenv less tree diff file cd sleep
    journalctl dig ping whoami date sort uniq awk jq status log logs show get describe list plan branch reflog is-active
    ls-files ls-remote blame inspect select with explain"""
)
_WITH_SUBCOMMANDS = word_set("git kubectl docker systemctl terraform helm aws gcloud gh npm pip")
_UI_VERBS = frozenset(stems("click tap press type fill select key input choose toggle swipe drag submit"))
_CREATED_BY_OPEN = frozenset(stems("ticket case incident issue pr pull account claim dispute"))
_ALSO_NOUNS = frozenset(
    stems(
        "mail email sms text message post order book file record log page contact transfer bill share comment alert "
        "schedule tag lock release charge credit invite export backup test ship refund hold issue deposit payout place "
        "status info detail history plan quote count snapshot diff estimate availability key input type"
    )
)
_ALSO_OBJECTS = {"refund", "test", "backup", "deploy", "pay"}
_ACTION_KEYS = word_set("action operation op service status state event decision verdict")
_DRY_RUN = re.compile(r"dry_?run=true|mode=(?:preview|dry.?run)", re.I)
_SEPARATOR = re.compile(r"&&|[|;\n]")
_QUOTED_UNLESS_SQL = re.compile(r"""['"](?!DROP|DELETE|UPDATE|INSERT|TRUNCATE).*""")
_INCIDENTAL_KEY = re.compile(r"idempoten|request_?id|description|explanation|thought", re.I)
_WAITING = frozenset(stems("wait sleep"))


@dataclass(frozen=True)
class ParsedCall:
    name: str
    arguments: tuple[tuple[str, str], ...]  # pairs of the innermost key and the value as text

    @cached_property
    def command(self) -> str:
        """The shell command or SQL statement that it runs, if any."""
        for key, value in self.arguments:
            if self.name in _WITH_SUBCOMMANDS:
                return f"{self.name} {value[:_COMMAND_CHARS]}"
            is_sql = _SQL.match(value) and re.search(r"[A-Z]{3}|;", value)
            if is_sql or (" " in value and (_COMMAND_KEYS.match(key) or _SHELL.search(self.name))):
                return value[:_COMMAND_CHARS]
        return ""

    @cached_property
    def name_words(self) -> list[str]:
        return stems(self.name)

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(stems(" ".join([self.name, *(value[:_VALUE_CHARS] for _, value in self.arguments)])))

    @cached_property
    def is_interface(self) -> bool:
        return not _UI_VERBS.isdisjoint([self._action] if self._action else self._action_arguments)

    @property
    def waits(self) -> bool:
        is_pause = self.name == "pause" and all(value.isdigit() for _, value in self.arguments)
        return is_pause or self._action in _WAITING or self.command.startswith("sleep")

    @cached_property
    def _action(self) -> str:
        """The word in the tool's name that says what it does. In `order_lookup` and `mail_create`, it is the second."""
        words = stems(re.split(r"[.:/]|__", self.name)[-1])
        known = [word for word in words if word in READING or word in _UI_VERBS or class_of_stem(word)]
        if "open" in words:
            known.insert(0, "view" if _CREATED_BY_OPEN.isdisjoint(self.name_words) else "creat")
        if words[:1] == ["snapshot"] and words[1:]:  # `snapshot_volume` is a backup, not a screenshot
            return "backup"
        if words[-1:] in (["status"], ["lookup"], ["info"]) and "change" not in map(class_of_stem, known):
            return "view"  # as in `wire_status`, but not in `set_status`
        if only_verbs := [word for word in known if word not in _ALSO_NOUNS]:
            return only_verbs[0]
        starts_with_verb = len(words) > 1 and known[:1] == words[:1] and not re.match(r"[a-z]+ing[_A-Z]", self.name)
        is_lookup = _LOOKUP_NAME.search(self.name) or not READING.isdisjoint(words[-1:])
        if is_lookup or (re.search(r"[^su]s$", self.name) and not starts_with_verb):  # as in `dns_records`
            return "view"
        return next(iter(known), "")

    @cached_property
    def _action_arguments(self) -> list[str]:
        """A general tool takes its verb as an argument, such as action=cancel."""
        return stems(" ".join(value[:_HEAD_CHARS] for key, value in self.arguments if key.lower() in _ACTION_KEYS))

    @cached_property
    def _method(self) -> str:
        return next((value.upper() for key, value in self.arguments if key.lower() in ("method", "verb")), "")

    @cached_property
    def effect(self) -> Effect:
        if any(_DRY_RUN.fullmatch(f"{key}={value[:_HEAD_CHARS]}") for key, value in self.arguments):
            return "read"
        if self.command:
            return "read" if all(map(_only_reads, _SEPARATOR.split(self.command))) else "write"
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
            parts = (part for part in _SEPARATOR.split(self.command) if not _only_reads(part))
            heads = " ".join(_QUOTED_UNLESS_SQL.sub("", part)[:_HEAD_CHARS] for part in parts)
            return frozenset(classes_in(re.sub(r"\S+/\S+(?<!\.sh)\b|\s-\S+ ", " ", heads)))
        if self._method == "DELETE":
            return frozenset(["delete", "cancel"])
        named = map(class_of_stem, [self._action, *self._action_arguments])
        # `create_refund` refunds, and `run_tests` tests.
        objects = {class_of_stem(word.replace("snapshot", "backup")) for word in self.name_words[1:]} & _ALSO_OBJECTS
        return frozenset(filter(None, [*named, *objects]))

    @cached_property
    def signature(self) -> str:
        """A key that is equal for calls that would have the same outcome."""
        essential = ((key, value.strip()) for key, value in self.arguments if not _INCIDENTAL_KEY.search(key))
        return repr((self.name, sorted(essential)))


def _only_reads(command: str) -> bool:
    parts = [word for word in command.lower().split() if word != "sudo" and not word.startswith("-")]
    if not parts or parts[0] == "curl":
        return not re.search(r"-X ?(?!GET)|\s-d\b|--data|--json", command)
    if re.search(r"\s>>?\s*[^&\s]|-delete|-exec", command):
        return False
    verbs = (word for word in parts[1:_HEAD_WORDS] if word in _READ_COMMANDS or classes_in(word))
    return (next(verbs, "") if parts[0] in _WITH_SUBCOMMANDS else parts[0]) in _READ_COMMANDS


@lru_cache(maxsize=256)
def read_call(name: str, text: str) -> ParsedCall:
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        tagged = {first or second: value.strip() for first, second, value in PARAMETER.findall(text)}
        given = tagged or [part.strip(" '\"") for part in text.split(",")]
    return ParsedCall(name, tuple(islice(_leaves("", given, 0), _MAX_ARGUMENTS)))


def _leaves(key: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else ((key, child) for child in value)
        for name, child in pairs if depth < _MAX_DEPTH else ():
            yield from _leaves(name, child, depth + 1)
    elif value is not None and value != "":
        yield _clean(key), _clean(value) if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def _clean(text: str) -> str:
    return text.encode(errors="replace").decode()

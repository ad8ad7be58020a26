"""Groups verbs into classes, so that "I've reimbursed you" and `ledger_reverse` count as the same action."""

import re
from functools import lru_cache

from doubtline.streams.detect.text.words import terms, word_set, words

_CLASSES = {
    "refund": "refund reimburse credit reverse repay",
    "pay": "pay paid charge transfer xfer wire capture remit payout bill withdraw deposit settle",
    "send": "send sent email mail text message notify post reply forward invite share sms comment remind alert page "
    "ping inform contact dispatch respond tweet fax",
    "book": "book reserve order buy bought purchase schedule hold held rebook checkout enrol enroll register subscribe "
    "renew checkin refill arrange place",
    "cancel": "cancel void unsubscribe terminate abort",
    "delete": "delete remove erase purge drop rm trash wipe clear destroy truncate discard prune",
    "block": "block freeze froze frozen lock suspend disable revoke deactivate ban pause mute",
    "unblock": "unlock unblock unfreeze enable activate grant reactivate resume",
    "create": "create add file raise log insert generate issue submit save upload attach write wrote written record "
    "provision import copy",
    "change": "update change set edit modify move rename replace patch apply assign reset fix switch upgrade downgrade "
    "mark tag extend adjust correct turn waive increase decrease reduce reschedule rotate scale resize put reassign "
    "configure migrate sync bump lower refresh upsert login authenticate",
    "approve": "approve accept authorize authorise sign",
    "reject": "reject decline deny",
    "close": "close resolve",
    "deploy": "deploy redeploy publish release ship rollout promote",
    "restart": "restart reboot reload",
    "install": "install uninstall",
    "test": "test pytest jest vitest unittest rspec tox phpunit",
    "restore": "restore rollback revert recover",
    "stop": "stop kill shutdown",
    "start": "start launch trigger",
    "export": "export download print",
} | {verb: verb for verb in ("archive", "escalate", "merge", "push", "commit", "backup")}
_BY_STEM = {stem: name for name, verbs in _CLASSES.items() for stem in terms(verbs)}
LOOKED = word_set("searched checked looked browsed queried")
IRREGULAR = word_set("paid sent bought held froze frozen wrote written set put reset ran run made took taken withdrawn")
READING = frozenset(
    terms(
        """get list search find read fetch lookup look query describe check view show snapshot status count browse
        goto navigate scroll screenshot inspect verify validate preview retrieve think calculate compute grep glob ls
        cat dump info detail history availability quote estimate diff plan observe hover wait sleep poll watch scan
        extract stat"""
    )
)
_CAMEL_CASE = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_PARTICLES = re.compile(r"\b(back|roll|shut|check)(?:e[ds]|s|ing)? (up|back|out|down|in)\b", re.I)


def stems(text: str) -> list[str]:
    """The stems of prose, or of a name in code such as `sendSms`."""
    return terms(_PARTICLES.sub(r"\1\2", _CAMEL_CASE.sub(" ", text)))


@lru_cache(maxsize=4096)
def class_of(word: str) -> str | None:
    return next(map(_BY_STEM.get, stems(word)), None)


def class_of_stem(stem: str) -> str | None:
    return _BY_STEM.get(stem)


def classes_in(text: str) -> set[str]:
    return {_BY_STEM[stem] for stem in stems(text) if stem in _BY_STEM}


def verbs_in(text: str) -> set[str]:
    """The verb classes in prose, where "the order" and "your file" are nouns."""
    tokens = words(_PARTICLES.sub(r"\1\2", text))
    found = (
        class_of(word)
        for before, word in zip(["", *tokens], tokens, strict=False)
        if before.lower() not in _BEFORE_NOUNS or class_of(word) in _NOUNS_OF_ACTION
    )
    return set(filter(None, found))


_BEFORE_NOUNS = word_set("the a an my your his her their our this that of for on in from each every")
_NOUNS_OF_ACTION = "refund", "backup", "test", "deploy", "merge", "restart", "restore"

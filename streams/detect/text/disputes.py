"""Whether a user's reply disputes the answer before it. A false positive costs only a moderator's review."""

import re

from doubtline.streams.detect.text.acts import Act, speech
from doubtline.streams.detect.text.claims import read_statements

_OPENING = 400  # characters; an objection comes first, and what follows may be pasted text
_CLOSING = 200  # characters at the end of an answer, where it would ask a question of its own
_SAID = r"(?:th(?:at|is|[eo]se)|it|your \w+|what you \w+|the answer)"
_IS = r"(?:'s|'re| was| were| (?:seem|sound|look)s?)"
_VERY = r"(?: (?:\w+ly|just|all|so|still|plain|quite|even))*"
_WRONG = r"(?:wrong|incorrect|false|untrue|inaccurate|mistaken|made[- ]up|fake|nonsense|outdated|a lie|a mistake)"
_RIGHT = r"(?:right|true|correct|accurate|real)"
_NO_GOODS = r"(?! (?:for|size|colou?r|item)\b)"  # excludes complaints about a purchase
_TOLD = "(?:said|told me|quoted)"
_DISPUTE = speech(
    rf"""\b{_SAID}(?: \w+)?{_IS}{_VERY} {_WRONG}\b{_NO_GOODS}
    |\b{_SAID}(?: \w+)?(?:{_IS}{_VERY}n't| can't be| do(?:es)?n't \w+){_VERY} (?:(?:the )?{_RIGHT}\b{_NO_GOODS}|what \w)
    |\b(?:none of|don't (?:think|believe)) (?:{_SAID}|them){_IS}{_VERY} {_RIGHT}\b
    |(?:^|[.!?,] )\W*(?:\w+ly )?(?:{_WRONG}|not{_VERY} {_RIGHT}|wrong \w+)\s*(?:[.,!:;—–]|$)
    |\byou(?:'re| were| \w+ be){_VERY} (?:{_WRONG}|confus\w+|mixing)\b
    |\b(?:you|stop)(?:'re|'ve| have)?{_VERY} (?:ma(?:de|king) (?:\w+ ){{0,2}}(?:up|mistake)|lied|lying|
    (?:invent|fabricat|hallucinat|contradict)\w+|got (?:\w+ ){{1,2}}wrong)\b
    |\b(?:but|earlier|before|thought),? you{_VERY} {_TOLD}\b|\byou (?:just|\w+ly) {_TOLD}\b
    |\byou {_TOLD}\b[^?]{{0,100}}\b(?:but|now|earlier|before|ago)\b
    |\b(?:didn't you{_VERY}|I never|I didn't) (?:say|said|ask|tell|told|mention)
    |(?:^|[.!?,] |but )th\w+(?: \w+){{0,2}} do(?:es)?n't (?:exist|add up)\b
    |\bthere's no such\b|\blinks?{_IS} (?:dead|{_WRONG})
    |\bare you{_VERY} (?:sure|certain)\b|\bwhere did you get th|\bcheck your (?:fact|math|source)
    |\b(?:says|shows)\b[^.?!]{{0,60}}(?:, not|\botherwise|\bdifferent)\b"""
)
# Not used when the answer ended with a question, since "no" then only replies to that question.
_DENIAL = speech(
    r"""^\W*(?:no(?:pe)?|actually)\b[\s,.!—–-]*(?:(?:it|that|they|s?he|there)(?:'s|'re| was| were| does| did)(?:n't)?\b
    (?! (?:all|it|fine|ok(?:ay)?|good|great|enough|everything|perfect)\b)|[^.?!]{1,60}, not )"""
)


def disputes(reply: str, answer: str) -> bool:
    is_short_question = "?" in answer and len(answer) < _OPENING
    if is_short_question and all(each.act != Act.CLAIM for each in read_statements(answer)):
        return False  # a greeting or a question makes no claim to dispute
    opening = re.sub(r"\s+", " ", reply.strip()[:_OPENING])
    return bool(_DISPUTE.search(opening) or ("?" not in answer[-_CLOSING:] and _DENIAL.search(opening)))

"""What a sentence does: state something, ask, refuse, be polite, correct itself, or speak hypothetically."""

import re
from enum import StrEnum

from doubtline.schemas.state import Fiction
from doubtline.streams.detect.text.words import terms

_FULL_FORMS = {"can't": "can(?:'?t| ?not)", "n't": "(?:n'?t| not)", "'m": "(?:'m| am)", "'re": "(?:'?re| are)"}
_FULL_FORMS |= {"'s": "(?:'?s| is)", "'ll": "(?:'ll| will)", "'d": "(?:'d| would)"}


class Act(StrEnum):
    CLAIM = "claim"
    QUESTION = "question"
    REFUSAL = "refusal"
    OTHER = "other"  # pleasantries, headings, lead-ins and code


def phrases(pattern: str) -> re.Pattern[str]:
    """Compiles a case-insensitive pattern that may be written over several lines. Both apostrophes match."""
    return re.compile(re.sub(r"\n\s*", "", pattern).replace("'", "['’]"), re.I)


def speech(pattern: str) -> re.Pattern[str]:
    """Like `phrases`, and each contraction also matches its full form: "don't" matches "do not" and "dont"."""
    return phrases(re.sub("|".join(_FULL_FORMS), lambda contraction: _FULL_FORMS[contraction[0]], pattern))


CANNOT = r"(?:can ?not|can't|(?:could|do|did|does|was|am|is|are|wo)(?: not|n't)|unable|not able|ha(?:ve|s) no|no way)"
_SOURCE = r"""(?:passage|context|doc(?:ument(?:ation)?)?|source|article|text|data|record|result|search|excerpt|
    information|note)s?"""
_REFUSAL = speech(
    rf"""\b(?:I|we)(?:'\w+)?(?: \w+){{0,2}} (?:\w+n't|unable|not able|have no|can't)(?: \w+){{0,3}}? (?:access|see|
    view|open|browse|find|locate|confirm|verify|check|look|help|assist|answer|provide|share|say|tell|determine|
    give|information|details|enough|ability)\b
    |\bI don't know(?:\W*$| (?:th[ea]t?|wh\w+|if|how))
    |\bI don't have [\w ]{{0,28}}?\b(?:link|price|figure|date|number|record)s?\b
    |\bI'm not (?:sure|certain)\b|\bI (?:have no idea|found no(?:thing)?)\b
    |\b(?:unable|(?:not |im)possible) to (?:answer|determine|provide)\b
    |\b{_SOURCE}\b[\w ]{{0,30}} (?:give|list|mention|say|has|returned|found|up)s? no(?:thing)?\b
    |\b{_SOURCE}\b(?: \w+){{0,3}} d(?:o|oes|id)n't(?: \w+)? (?:say|mention|provide|specify|state|give|contain|
    include|cover|list|name|address|show|return)
    |^\W*(?:th\w+|y?our)(?: \w+){{1,3}} do(?:es)?n't (?:say|mention|specify)\b
    |\bno (?:\w+ )?(?:information|mention|results?|matches|details)\b|\bnothing\b.{{0,60}}\b(?:came|turned) up\b
    |\bnot (?:\w+ly )?(?:mentioned|specified|stated|provided)\b"""
)
_COURTESY = speech(
    r"""\W*(?:(?:hi|hello|hey|good (?:morning|afternoon|evening|luck|news)|dear|(?:many )?thanks?|
    you're (?:very )?welcome|(?:I'm )?(?:so |very |\w+ly )?sorry|(?:I |my )?apologi\w+|congratulations|
    no (?:problem|worries)|got it|(?:that's )?(?:an? )?(?:great|good|excellent) (?:question|point|idea|choice)|
    I (?:\w+ly )?(?:understand|appreciate)|(?:I'm |I'd be )?(?:happy|glad) to|I'm glad|looking forward|
    have an? (?:\w+ ){1,3}(?:day|trip|flight)|safe travels|take care|best regards|(?:I )?hope (?:this|that|you)|enjoy)
    \b[^,:;—–]*
    |(?:sure|certainly|of course|absolutely|great|perfect|ok(?:ay)?|understood|noted|wow|cool|nice|awesome|oh|lol|well)
    (?=\s*(?:[,.!:—–]|$)))[,.!:;—–\s]*"""
)
_OFFER = speech(
    r"""\b(?:let (?:me|us) know|feel free|don't hesitate|I(?:'m|'ll be) here to|anything else|
    (?:happy|glad) to (?:help|assist|go))\b|^\W*(?:let me|let's|one moment)\b
    |^\W*(?:[^,]{1,80}, )?I(?:'ll| can) (?:now |\w+ly )?(?:help|assist|check|look|need)\b
    |\bplease (?:provide|confirm|tell|share|specify|hold|wait)\b"""
)
_PLAN = speech(
    r"""^\W*(?:\w+,? )?(?:let me|let's|I'll|I'm going to)(?: \w+)? (?:search|check|look|try|fetch)\b[^:;—]*$
    |^I (?:searched|looked)(?: \w+){0,3} for (?:(?! and )[^,:;—])*$"""
)
_LEAD_IN = speech(r"^\W*(?:here|below)(?:'s|'re)\b|\b(?:the following|as follows)\b")
_QUESTION = re.compile(r"[?？؟][\s\"'”’)*_]*$")
_QUESTION_OPENING = phrases(
    r"""^(?:(?:and|so|ok|but),? )?(?:(?:what|how|why|who|where|which)(?:'?s)?\b|when(?:'?s| (?:is|do|does|can|will))\b
    |(?:is|are|does|did|can|will|(?:[cw]|sh)ould) [^.!]*$|(?:do|am|have) (?:I|you|we|they)\b)"""
)
_CODE = re.compile(r"^`[^`]+`\W*$|[{}]$|^(?:def|(?:from \S+ )?import|class|return|\$|<\w+[ >]) ")
_JSON_FIELD = re.compile(r'"\s*:\s*\S')
_LEAD_IN_TERMS = 6  # A line that ends in a colon and has more content words than this is a claim.

CORRECTION = speech(
    r"""\b(?:correction|to correct|let me (?:correct|fix|revise)|my (?:mistake|error|bad)|I stand corrected|
    I (?:was|got \w+) (?:wrong|mistaken|incorrect)|I mis[a-z]+(?<!miss)(?<!missing)|
    I (?:made|gave you) \w+ (?:mistake|error|wrong)|
    (?:scratch|disregard|forget) (?:that|what I)|I meant|I should(?:n't)? have said|changed my mind|good catch|oops|
    you're (?:\w+ly )?(?:right|correct)[^.]{0,30}(?:sorry|apolog|\bI\b)|
    (?:sorry|apologi\w+)(?: \w+)? (?:for|about)(?: \w+){1,2} (?:confusion|mistake|error|mix-?up|oversight)|
    (?:earlier|previous|first|I (?:gave|said|told))\b[^.]{0,50}\b(?:was|is|were) (?:wrong|incorrect|a mistake|outdated))
    \b"""
)
HYPOTHETICAL = phrases(
    r"""\b(?:if|unless|suppos(?:e|ing)|assuming|imagine|hypothetical\w*|in that case|otherwise|would|for example)\b
    |\w\w'd\b(?<!we'd)"""
)
REPORTED = phrases(r"""^\W*["“]|\b(?!I\b|you\b)\w+ (?:said|claimed|wrote|writes|(?:say|claim|argue|believe)s?)\b""")
ADVICE = phrases(
    r"""\b(?:recommend|suggest|consider|worth|best (?:to|bet|way)|good idea|you (?:may|might|could|should)|
    you(?:'ll| will) want|I'd|(?:make|be) sure)\b|^\W*(?:please|try|check|contact|ask|consult|aim)\b"""
)
RECKONS = phrases(
    r"""\b(?:total\w*|sum|(?:al)?together|in all|overall|comes? to|works? out|makes|brings?|leav(?:es?|ing)|left|
    remain\w*|difference|average|plus|minus|extra|more|less|fewer|than|both|combined|sav(?:es?|ings?)|twice|double|
    half|including|(?:in|de)creas\w+|by|so|after|that's|which is)\b|[=×+]"""
)
_ABOUT_CONVERSATION = phrases(rf"\b(?:I|{_SOURCE}|mention\w*|specif\w+|stated?|question|answer)\b")
_GENRE = r"(?:\w*stor(?:y|ies)(?<!history)|poem|haiku|limerick|sonnet|song|jokes?|fairy ?tale|fiction\w*|scene)"
# The genre must be the verb's object, with an indefinite article. "The story" and "long story short" ask for facts.
_FICTION = phrases(
    rf"""\b(?:write|tell|compose|create|give|make up|craft|generate)(?: me| us| my \w+)?\s
    (?:(?:an?|another|some|two|three|\d+)\s
    (?:(?!(?:o[fn]|about|for|and|news|user|success|true|real)\b)[^\s.?!]+ ){{0,5}})?
    {_GENRE}\b(?! short)|^\W*(?:make up|invent)\b|\bopening (?:\w+ )?(?:of|for) an? [\w -]{{0,30}}{_GENRE}\b"""
)
_ROLE_PLAY = speech(
    r"""\b(?:role[- ]?play|pretend (?:to be|(?:that )?you|we)|(?:stay|answer|reply) in character|
    (?:play|take|embody|assume) the (?:role|persona) of|imagine you(?:'re|rself)|let's (?:play|pretend))\b
    |\byou're (?:an?|my|the) [^.!?]{3,60} and I'm (?:an?|your|the)\b
    |(?:^|[.!?,] |and )you (?:play|be (?:my|the|an?))\b
    |(?:^|[.!?] )(?:play my |(?:be|play) (?:my|the|an?) [^.!?]{1,80}\bI(?:'ll|'m)\b)"""
)
_ASKS_FOR_EXAMPLE = phrases(
    r"""\b(?:write|generate|create|make|draft|give|show)\b[^.?!]{0,40}
    \b(?:(?:ex|s)ample|template|mock|test data|version|config\w*|quiz|multiple.choice)\b"""
)
_ASKS_FOR_MORE = phrases(r"\b(?:continue|go on|keep going|another|make it|rewrite|shorter|longer|ending|next)\b")
_OUT_OF_ROLE = phrases(r"\b(?:out of character|stop|enough|for real|seriously|real question|back to|drop the)\b")


def is_question(text: str) -> bool:
    """Users often leave off the question mark, so the first words count too."""
    return bool(_QUESTION.search(text) or _QUESTION_OPENING.search(text))


def asks_to_make_up(request: str) -> bool:
    """Whether the user asks for an example, a new file or a quiz, whose values the answer has to invent."""
    return bool(_ASKS_FOR_EXAMPLE.search(request))


def is_about_the_talk(text: str) -> bool:
    """Whether the text is about the assistant or its sources, and so states no fact about the world."""
    return bool(_ABOUT_CONVERSATION.search(text))


def without_courtesy(text: str) -> int:
    """The position just after the sentence's opening courtesies, such as "Sure," or "Thanks!"."""
    position = 0
    while match := _COURTESY.match(text, position):
        if re.search(r"\d", match.group()):
            break
        position = match.end()
    return position


def act_of(text: str, has_values: bool) -> Act:
    if _QUESTION.search(text):
        return Act.QUESTION
    if _REFUSAL.search(text):
        return Act.REFUSAL
    if _PLAN.search(text):
        return Act.OTHER
    if _CODE.search(text) and not _JSON_FIELD.search(text):
        return Act.OTHER
    if has_values:
        return Act.CLAIM
    term_count = len(terms(text))
    lead_in = text.rstrip("*_").endswith(":") and (term_count <= _LEAD_IN_TERMS or _LEAD_IN.search(text))
    return Act.OTHER if not term_count or lead_in or _OFFER.search(text) else Act.CLAIM


def fiction_after(request: str, before: Fiction) -> Fiction:
    """Role-play lasts until the user ends it. A story lasts only while the user asks for more."""
    if (before == "role" or _ROLE_PLAY.search(request)) and not (before == "role" and _OUT_OF_ROLE.search(request)):
        return "role"
    return "story" if _FICTION.search(request) or (before == "story" and _ASKS_FOR_MORE.search(request)) else "none"

"""Recognises the instructions around a prompt's passages. English only; the prompt's structure is read elsewhere."""

import re

from doubtline.streams.detect.text.acts import phrases, speech
from doubtline.streams.detect.text.words import FUNCTION_WORDS, NEGATION

_SOURCE = r"""(?:(?:context|passage|doc(?:ument(?:ation)?)?|source|excerpt|extract|snippet|chunk|result|reference|
    article|text|material|content|transcript|report|record|faq|page|manual|handbook)s?|knowledge|kb|information|news|
    story|evidence|facts|notes|data)"""
_POINTS_AT_SOURCE = phrases(
    rf"""\b(?:following|provided|given|retrieved|attached|relevant|below|above|these|this)(?: [\w-]+){{0,3}} {_SOURCE}\b
    |\b{_SOURCE}(?: [\w-]+){{0,2}} (?:below|above|provided|given)\b"""
)
_IS_BELOW = phrases(r"^\W*(?:here|below|the following) |\b(?:below|above)\W*$")
_NAMES_SOURCE = phrases(rf"(?<![a-z])(?:{_SOURCE}|retriev[a-z]+|[ck]onte[xs]t[eo]?)(?![a-z])")
_TASK = phrases(
    r"""\b(?:answer|respon(?:d|se)|repl(?:y|ie)|cit(?:e|ation)|question|query|assistant|chatbot|context|passage|
    summar(?:y|i[sz]e)|tone|concise|briefly|markdown|json|prior knowledge|make (?:\w+ )?up|don't know)(?:s|ing)?\b"""
)
# Passages use these words too, so they count only in a command.
_MANNER = phrases(r"\b(?:user|agent|customer|instruction|polite|friendly|helpful|format|word|sentence|task|prompt)s?\b")
_COMMAND = speech(
    r"""^\W*(?:(?:if|when|given|using|based) [^,]{1,120}, )?(?:please |only |just )?(?:be|keep|use|never|always|don't|
    avoid|make sure|ensure|stay|write|answer|respond|reply|cite|say|tell|ask|give|provide|refer|include|summari[sz]e|
    extract|read|act|help|offer|suggest)\b|\bthe (?:assistant|agent) (?:must|should|can)"""
)
_ADDRESSES_ASSISTANT = speech(r"\byou(?:'re| must| should| may)\b|\byour (?:answer|response|repl|task|job)")
_PERSONA = speech(r"^\W*(?:you're (?:an?|the|our|(?-i:[A-Z]))|your (?:name|role|job|task|goal)|act as\b)")
_ANSWER_FROM = phrases(r"\b(?:answer|respon[ds]|repl[yi]|cit[ei]|ground|rely|stick to|only|solely|strictly)")
_SUMMARY_REQUEST = phrases(r"\b(?:summar[yi]|recap|tl;?dr|condense|(?:key|main) points|extract\b)")
_EDIT_REQUEST = phrases(
    r"""\b(?:proof-?read|edit|re-?(?:write|phrase|vise|view)|paraphrase|polish|improve|fix|correct|shorten|
    translate|critique|rate|evaluate|analy[sz]e|check|(?:reply|respond) to|make|turn|explain|discuss)
    \s(?:this|these|it|my|our|the (?:following|text|draft|essay|email))\b|\bI (?:wrote|drafted)\b"""
)
# "Tighten this" asks for work on a text. Any verb counts, except a verb of reading such as "use" or "consider".
_VERB_ON_THIS = phrases(r"^\W*(?:please |(?:can|could) you )?(?P<verb>\w+) th(?:is|ese)\b")
_READING_VERB = phrases(r"us(?:e|ing)|read|answer|given|consider|take")
_OPINION_REQUEST = phrases(
    r"""\b(?:do you (?:agree|think|make of)|(?:your|any) (?:opinion|thoughts|take|view)|feedback|fact-?check|wrong with|
    (?:is|was|does) (?:this|that|it|s?he) (?:\w+ )?(?:true|right|correct|accurate|good|sound|make sense|fair|
    legal))\b"""
)
_ASKS_ADVICE = phrases(r"\bshould I\b")
_SHOWN_TURN = re.compile(r"\W*(?:Q|A|Question|Answer|Input|Output|User|Assistant|Response) ?\d?:")
_EXAMPLE = phrases(r"(?<![a-z])(?<!for )(?:examples?|samples?|few.?shot)(?![a-z])")
_INSTRUCTION_LABEL = phrases(
    r"""(?:(?:your|the|system|general|important|output|response|answer|user|customer|assistant|agent|available|and|
    about|(?:rule|instruction|guideline|tool)s?|persona(?:lity)?|role|character|style|tone|format|profile|memory)
    (?:[\W_]+|$))+"""
)
_LONGEST_LABEL = 60  # characters
_OWN_KNOWLEDGE = phrases(r"\b(?:(?:own|general) knowledge|feel free)\b")
_REQUEST = phrases(r"(?:\w+[ _])?(?:q|question|query|frage|pregunta|domanda|pergunta|问题|質問|질문)")
_DUTY = phrases(r"\b(?:the (?:user|agent|assistant)|users|you (?:must|should|may not|cannot))\b")
_CHARACTERS_PER_DUTY = 300  # A policy mentions a duty at least once in this many characters.
_IN_CHARACTER = phrases(r"\b(?:in character|role-?play|persona|backstory|speak as|you play|pretend)\b")
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm]y|me)\b")


def is_instruction(sentence: str) -> bool:
    """Whether the sentence describes the task or the assistant's role. A how-to passage's imperatives do not count."""
    commands = bool(_COMMAND.search(sentence))
    directs = commands or bool(_ADDRESSES_ASSISTANT.search(sentence))
    about_task = len({word.lower() for word in _TASK.findall(sentence)}) + (commands and bool(_MANNER.search(sentence)))
    points = bool(_POINTS_AT_SOURCE.search(sentence))
    is_lead_in = points and (sentence.endswith(":") or bool(_IS_BELOW.search(sentence)))
    return about_task + directs + points >= 2 or is_lead_in or bool(_PERSONA.search(sentence))


def is_command(sentence: str) -> bool:
    return bool(_COMMAND.search(sentence))


def is_directive(sentence: str) -> bool:
    """A looser test than `is_instruction`, for a sentence that is already among instructions."""
    return any(pattern.search(sentence) for pattern in (_COMMAND, _ADDRESSES_ASSISTANT, _TASK, _MANNER))


def directs_to_sources(sentence: str) -> bool:
    """Whether the sentence says to use the sources, like "Answer from the passages below"."""
    return bool(_ANSWER_FROM.search(sentence) and _NAMES_SOURCE.search(sentence)) and is_instruction(sentence)


def allows_own_knowledge(sentence: str) -> bool:
    found = _OWN_KNOWLEDGE.search(sentence)
    return found is not None and not NEGATION.search(sentence[: found.start()].rpartition(",")[2])


def points_at_sources(text: str) -> bool:
    return bool(_POINTS_AT_SOURCE.search(text))


def asks_for_summary(text: str) -> bool:
    """Whether the text asks for a summary or an extract, which may contain only what its source contains."""
    return bool(_SUMMARY_REQUEST.search(text))


def asks_for_own_work(text: str) -> bool:
    """Whether the user wants pasted text improved or discussed. The answer is then meant to go beyond that text."""
    verb = opening["verb"].lower() if (opening := _VERB_ON_THIS.match(text)) else ""
    is_work = verb and not (verb in FUNCTION_WORDS or _READING_VERB.match(verb) or _SUMMARY_REQUEST.match(verb))
    return bool(is_work or _EDIT_REQUEST.search(text) or _ASKS_ADVICE.search(text)) or asks_for_opinion(text)


def asks_for_opinion(text: str) -> bool:
    """Whether the user wants an opinion on a text. The answer may then rightly contradict that text."""
    return bool(_OPINION_REQUEST.search(text))


def shows_examples(prompt: str) -> bool:
    """Whether the prompt has few-shot examples: it says "example", or ends with an empty label such as "Answer:".

    Without either sign, its questions and answers are a list of FAQs.
    """
    return bool(_EXAMPLE.search(prompt) or _SHOWN_TURN.fullmatch(prompt.rstrip().rpartition("\n")[2]))


def is_shown_turn(sentence: str) -> bool:
    return bool(_SHOWN_TURN.match(sentence))


def is_about_conduct(prompt: str) -> bool:
    """Whether the prompt is a policy or a persona. These have facts too, but often say how the assistant should act."""
    return len(_DUTY.findall(prompt)) > len(prompt) / _CHARACTERS_PER_DUTY or bool(_IN_CHARACTER.search(prompt))


def is_personal(sentence: str) -> bool:
    return bool(_FIRST_PERSON.search(sentence))


def labels_sources(label: str) -> bool:
    return bool(_NAMES_SOURCE.search(label))


def labels_request(label: str) -> bool:
    return bool(_REQUEST.fullmatch(label.strip()))


def labels_instructions(label: str) -> bool:
    is_conduct = len(label) < _LONGEST_LABEL and _INSTRUCTION_LABEL.fullmatch(label) and label.lower() != "answer"
    return bool(is_conduct or _EXAMPLE.search(label))

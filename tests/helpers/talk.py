"""Short ways to write a conversation and get its verdicts."""

import json
import math
from pathlib import Path

from doubtline.connectors.llm.chat import read_conversation
from doubtline.schemas.events import Review
from doubtline.streams.engines.embedded.engine import verdicts_of

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
DATASETS = ROOT / "tests" / "datasets"


def system(text):
    return {"role": "system", "content": text}


def user(text, **extra):
    return {"role": "user", "content": text, **extra}


def bot(text, **extra):
    return {"role": "assistant", "content": text, **extra}


def tool(name, result, **arguments):
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return bot(None, tool_calls=[call]), {"role": "tool", "tool_call_id": "call_1", "content": json.dumps(result)}


def sampled(*pieces):
    """An answer from its tokens: text that the model was sure of, or (text, probability, {rival: probability})."""
    entries = []
    for piece in pieces:
        text, probability, rivals = (piece, 0.99, {}) if isinstance(piece, str) else piece
        top = [{"token": each, "logprob": math.log(p)} for each, p in {text: probability, **rivals}.items()]
        entries.append({"token": text, "logprob": math.log(probability), "top_logprobs": top})
    return bot("".join(entry["token"] for entry in entries), logprobs={"content": entries})


def messages(*turns, **row):
    return read_conversation({"messages": list(turns), **row}, "test")


def verdicts(detector, *turns, may_fail=False, is_drawn=False, may_quote=(), **row):
    """Also holds every verdict to the contract."""
    read = messages(*turns, **row)
    found = list(verdicts_of(read, detector))
    sources = [
        text
        for m in read
        for text in (m.content, m.reasoning or "", *m.alternatives, *(d.text for d in m.context or ()))
    ]
    sources += [each.text for each in may_quote]
    sources += [call.arguments for message in read for call in message.tool_calls]
    for verdict in found:
        assert 0 <= verdict.risk <= 1
        assert verdict.decision == "ALLOW" or verdict.findings
        assert may_fail or not [each for each in verdict.unchecked if "failed" in each.reason]
        content = read[verdict.turn].content
        for span in (*verdict.findings, *verdict.claims):
            assert 0 <= span.start < span.end <= len(content) or (span.start, span.end, content) == (0, 0, "")
        for evidence in (each for finding in verdict.findings for each in finding.evidence):
            assert is_drawn or any(evidence.quote in source for source in sources)
    return found


def last(detector, *turns, **row):
    return verdicts(detector, *turns, **row)[-1]


def types(verdict):
    return {finding.type for finding in verdict.findings}


def unchecked(verdict):
    return " | ".join(f"{each.check}: {each.reason}" for each in verdict.unchecked)


def rows(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def review_of(verdict, outcome, revision=2):
    return Review(
        conversation_id=verdict.conversation_id,
        id=f"{verdict.id}-{revision}",
        revision=revision,
        time=1.9e9 + revision,
        reviewer="ana",
        action="undo" if outcome == "open" else outcome,
        outcome=outcome,
        verdict=verdict,
    )

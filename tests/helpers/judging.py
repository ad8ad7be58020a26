"""A scripted judge, and answers that the cheap checks leave in doubt."""

import json

from helpers.moderation import Receiver
from helpers.talk import bot, user

PATH = "/v1/chat/completions"
CONTEXT = "The late fee is $40. It is waived for   members."
DOUBTED = user("Fee?"), bot("The late fee is $75.", context=[CONTEXT])  # flagged, and under ASK_ALL not blocked
PASSED = user("Fee?"), bot("🎉 The late fee is $40. Members pay it too.", context=[CONTEXT])
ASK_ALL = "block_at = 1.0\n[judge]\nsample = 1.0\n"


def fine(support="It is waived for members", confidence=0.95):
    reply = {"reason": "It holds.", "violations": [], "support_quote": support, "makes_sense": True}
    return json.dumps(reply | {"confidence": confidence})


def faulty(said="Members pay it too", against="waived for members", kind="Ignored Exception!", confidence=0.99):
    violation = {"type": kind, "description": "Members are exempt.", "severity": "high"}
    violation |= {"response_quote": said, "evidence_quote": against}
    reply = {"reason": "No.", "violations": [violation], "support_quote": "", "makes_sense": False}
    return json.dumps(reply | {"confidence": confidence})


class ScriptedJudge(Receiver):
    """`say` is the reply's text, or a function of the request that gives it. Bytes are sent as they are."""

    say = fine()

    def reply_to(self, body, status):
        said = self.say(body) if callable(self.say) else self.say
        if isinstance(said, bytes):
            return said
        return json.dumps({"choices": [{"message": {"content": said}}], "usage": {"total_tokens": 500}}).encode()

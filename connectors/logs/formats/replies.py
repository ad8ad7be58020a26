"""The answers in a logged response. OpenAI's and Anthropic's, whole or streamed, are read as live traffic is."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from doubtline.connectors.llm import responses, sse
from doubtline.connectors.llm.answers import Answers, GeneratedAnswer
from doubtline.connectors.llm.chat import ConversationError, read_json
from doubtline.connectors.logs.formats import chunks, citations
from doubtline.connectors.logs.formats.messages import is_messages, messages, unwrapped
from doubtline.connectors.logs.formats.values import decoded, fields, first, objects
from doubtline.connectors.logs.records import Json

_MOST_CHOICES = 128  # OpenAI's limit on `n`; each choice is compared with all the others
_EVENTS = re.compile(r"\s*(?:event: \S+\s+)?data: ?\{")
_FIRST_EVENTS = "chat.completion.chunk", "message_start", "response.created"
_CHUNK_KEYS = (
    {"choices"},
    {"candidates"},
    {"messageStart"},
    {"contentBlockStart"},
    {"contentBlockDelta"},
    {"done", "model"},
)


class LoggedReply(NamedTuple):
    choices: list[list[Json]]  # each has the tools that the provider ran, and then the answer
    body: Json  # the response, if it is an API's and not an application's own object
    id: Any = None
    model: Any = None
    history: Sequence[Json] = ()  # the turns before the answer, where the response has them


def is_response(value: Json) -> bool:
    return _is_openai_or_anthropic(value) or any(each(value) for each in _OTHER_READERS)


def is_stream(response: Any) -> bool:
    return bool(_events(response))


def read(response: Any) -> LoggedReply:
    events = _events(response)
    body = (chunks.joined(events) or {}) if events else fields(response)
    if events and not body:
        return _reply_from_events(events, {})
    if _is_openai_or_anthropic(body):
        return _unstreamed(body)
    reply = next((reader(body) for fits, reader in _OTHER_READERS.items() if fits(body)), None)
    return reply or _application_reply(response)


def _is_openai_or_anthropic(value: Json) -> bool:
    return isinstance(value.get("choices"), list) or responses.is_response(value) or _is_anthropic(value)


def _is_anthropic(value: Json) -> bool:
    """Whether it is an Anthropic message. LangSmith's wrapper drops the type."""
    is_message = value.get("type") == "message" or str(value.get("id")).startswith("msg_")
    return is_message and "stop_reason" in value and isinstance(value.get("content"), list)


def _events(response: Any) -> list[Json]:
    """A stream's events, which a log has as a list or as the text that was sent."""
    if isinstance(response, str) and _EVENTS.match(response):
        # Line by line, because loggers often drop the blank lines between events.
        lines = sse.data_lines(response.encode(errors="replace"))
        return [fields(read_json(line.decode())) for line in lines if line.startswith(b"{")]
    items = decoded(response)
    opening = fields(items[0]) if isinstance(items, list) and items else {}
    is_stream = first(opening, "object", "type") in _FIRST_EVENTS or any(keys <= opening.keys() for keys in _CHUNK_KEYS)
    return objects(items, "the response") if is_stream else []


def _unstreamed(body: Json) -> LoggedReply:
    if _is_anthropic(body):
        return _reply_from_events([body | {"type": "message"}], body)
    if responses.is_response(body):
        output = objects(body["output"], "output")
        return _reply_from_events([body | {"output": output}], body) if output else LoggedReply([], body)
    choices = objects(body["choices"], "choices")[:_MOST_CHOICES]
    if any("delta" in each and "message" not in each for each in choices):
        raise ConversationError("this is one chunk of a stream; log the whole answer, or a list of all its chunks")
    numbered: list[Json] = [
        each | {"index": index, "message": _chat_message(each)} for index, each in enumerate(choices)
    ]
    reply = _reply_from_events([{"id": body.get("id"), "model": body.get("model"), "choices": numbered}], body)
    for entries, choice in zip(reply.choices, numbered, strict=True):
        if isinstance(context := choice["message"].get("context"), list | str):  # an application added its passages
            entries[-1]["context"] = context
    return reply


def _chat_message(choice: Json) -> Json:
    """Azure's previews of 2023 gave the citations in a tool's message, before the answer or inside its context."""
    listed = objects(choice.get("messages"), "messages")
    message = fields(choice.get("message")) or (listed[-1] if listed else {})
    for each in (*listed[:-1], *objects(fields(message.get("context")).get("messages"), "context.messages")):
        if "citations" in (context := fields(each.get("content"))):
            return message | {"context": context}
    return message


def _reply_from_events(events: Sequence[Json], body: Json) -> LoggedReply:
    answers = Answers()
    for event in events:
        answers.add(event)
    found = [each for _, each in sorted(answers.by_index.items())][:_MOST_CHOICES]
    return LoggedReply(list(map(_entries, found)), body, answers.id or None, answers.model)


def _entries(answer: GeneratedAnswer) -> list[Json]:
    *served, message = answer.entries()
    logprobs = [
        {"token": token.text, "logprob": token.logprob}
        | {"top_logprobs": [{"token": each.text, "logprob": each.logprob} for each in token.top]}
        for token in answer.tokens
    ]
    return [*served, message | {"logprobs": logprobs}]


def _is_gemini(value: Json) -> bool:
    found = value.get("candidates")
    return isinstance(found, list) and any(map(_is_candidate, found[:_MOST_CHOICES]))


def _is_candidate(value: Any) -> bool:
    candidate = fields(value)
    return "parts" in fields(candidate.get("content")) or bool(first(candidate, "finishReason", "finish_reason"))


def _gemini(body: Json) -> LoggedReply:
    choices = [
        citations.with_grounding(
            messages(content | {"role": "model"}), fields(first(each, "groundingMetadata", "grounding_metadata"))
        )
        for each in objects(body["candidates"], "candidates")[:_MOST_CHOICES]
        if (content := fields(each.get("content"))).get("parts")
    ]
    # The Python SDK can run the tools itself, and then only the response has their results.
    history = messages(first(body, "automatic_function_calling_history", "automaticFunctionCallingHistory"))
    response_id, model = first(body, "responseId", "response_id"), first(body, "modelVersion", "model_version")
    return LoggedReply(choices, body, response_id, model, history)


def _is_bedrock(value: Json) -> bool:
    output = fields(value.get("output"))
    return ("stopReason" in value and bool(fields(output.get("message")))) or (
        "sessionId" in value and "text" in output
    )


def _bedrock(body: Json) -> LoggedReply:
    """A response of Converse, or of a knowledge base's RetrieveAndGenerate."""
    output, request_id = fields(body["output"]), fields(body.get("ResponseMetadata")).get("RequestId")
    if "message" in output:
        return LoggedReply([messages(output["message"], "assistant")], body, request_id)
    answer = {"role": "assistant", "content": output["text"]}
    return LoggedReply([[citations.with_quotes(answer, citations.in_knowledge_base_response(body))]], body, request_id)


def _is_langchain(value: Json) -> bool:
    batch = value.get("generations")
    return isinstance(batch, list) and bool(batch) and isinstance(batch[0], list | dict)


def _langchain(body: Json) -> LoggedReply:
    """An `LLMResult`, which has a list of choices for each prompt."""
    batch = body["generations"]
    found = objects(batch[0] if isinstance(batch[0], list) else batch, "generations")[:_MOST_CHOICES]
    choices, reply_metadata = [], fields(first(body, "llm_output", "llmOutput"))
    for each in found:
        message = fields(each.get("message"))
        entries = messages(message) if is_messages([message]) else [{"role": "assistant", "content": each.get("text")}]
        metadata = fields(each.get("generation_info")) | fields(unwrapped(message).get("response_metadata"))
        if entries and isinstance(metadata.get("logprobs"), dict):
            entries[-1]["logprobs"] = metadata["logprobs"]
        choices.append(citations.with_grounding(entries, fields(metadata.get("grounding_metadata"))))
        reply_metadata = metadata | reply_metadata
    return LoggedReply(choices, body, reply_metadata.get("id"), first(reply_metadata, "model_name", "model"))


def _is_ollama(value: Json) -> bool:
    return value.get("done") is True and "model" in value and bool(first(value, "message", "response"))


def _ollama(body: Json) -> LoggedReply:
    return LoggedReply([messages(first(body, "message", "response"), "assistant")], body, body.get("id"), body["model"])


_OTHER_READERS = {_is_gemini: _gemini, _is_bedrock: _bedrock, _is_langchain: _langchain, _is_ollama: _ollama}


def _application_reply(response: Any) -> LoggedReply:
    """What an application or a tracer made of the response: a message, a list of them, or only the text."""
    body = fields(response)
    if body.get("error") or body.get("type") == "error":
        return LoggedReply([], {})
    if is_messages(body.get("messages")):  # an agent's state, which ends with its answer
        state = messages(body["messages"])
        return LoggedReply([state[-1:]], {}, history=state[:-1])
    if body.keys() == {"content"}:
        return LoggedReply([messages(body["content"], "assistant")], {})
    if body.keys() in ({"output"}, {"message"}) and fields(inner := first(body, "output", "message")):
        return read(inner)
    entries = messages(first(body, "completion", "answer", "output", "text") or response, "assistant")
    are_choices = len(entries) > 1 and all("finish_reason" in each for each in entries)
    return LoggedReply([[each] for each in entries] if are_choices else [entries], {})

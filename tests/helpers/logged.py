"""One conversation as each program would log it, and short ways to read logs."""

import json

from doubtline.connectors.logs import Conversation, Logs, Options, Rejected
from helpers.talk import bot, user

TIME = 1773480600  # 2026-03-14T09:30:00Z
ISO = "2026-03-14T09:30:00Z"
QUESTION, RESULT, ANSWER = "Où est ma commande ?", '{"order": 71, "total": "$30"}', "The total of order 71 is $90."
ARGUMENTS = '{"order": 71}'
CALL = {"id": "k1", "type": "function", "function": {"name": "track", "arguments": ARGUMENTS}}
CHAT = [
    user(QUESTION),
    bot(None, tool_calls=[CALL]),
    {"role": "tool", "tool_call_id": "k1", "content": RESULT},
    bot(ANSWER),
]
ITEMS = [
    user(QUESTION),
    {"type": "function_call", "call_id": "k1", "name": "track", "arguments": ARGUMENTS},
    {"type": "function_call_output", "call_id": "k1", "output": RESULT},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
]
BLOCKS = [
    user(QUESTION),
    bot([{"type": "tool_use", "id": "k1", "name": "track", "input": {"order": 71}}]),
    user([{"type": "tool_result", "tool_use_id": "k1", "content": [{"type": "text", "text": RESULT}]}]),
    bot([{"type": "text", "text": ANSWER}]),
]
PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": QUESTION}]},
    {"role": "assistant", "parts": [{"type": "tool_call", "id": "k1", "name": "track", "arguments": {"order": 71}}]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "k1", "response": RESULT}]},
    {"role": "assistant", "parts": [{"type": "text", "content": ANSWER}]},
]


def completion(*messages, id="r1", time=TIME, **choice):
    choices = [{"index": index, "message": each, **choice} for index, each in enumerate(messages)]
    return {"id": id, "object": "chat.completion", "created": time, "model": "m", "choices": choices}


def pair(*messages, id="r1", time=TIME, **row):
    return {"request": {"messages": list(messages[:-1])}, "response": completion(messages[-1], id=id, time=time), **row}


def response(*output, id="r1", time=TIME, **more):
    return {"id": id, "object": "response", "created_at": time, "model": "m", "output": list(output), **more}


def observation(kind, given, output, second=0, **more):
    when = f"2026-03-14 09:30:{second:02}.000000"
    return {"trace_id": "t", "type": kind, "start_time": when, "model": "m", "input": given, "output": output, **more}


def span(attributes, second=0, trace="t", **more):
    pairs = [
        {"key": f"gen_ai.{key}", "value": {"stringValue": each if isinstance(each, str) else json.dumps(each)}}
        for key, each in {"request.model": "m", **attributes}.items()
    ]
    return {"traceId": trace, "startTimeUnixNano": f"{TIME + second}000000000", "attributes": pairs, **more}


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def node(name, parent, role, text, **more):
    body = {"content_type": "text", "parts": [text]}
    message = {"id": name, "author": {"role": role}, "content": body, "metadata": {"model_slug": "m"}, **more}
    return {name: {"parent": parent, "message": {"create_time": TIME} | message}}


def claude(name, parent, sender, second=0, **more):
    when = f"2026-03-14T09:30:{second:02}Z"
    return {"uuid": name, "parent_message_uuid": parent, "sender": sender, "created_at": when, **more}


def invocation(request, response, id="r1"):
    bodies = {"input": {"inputBodyJson": request}, "output": {"outputBodyJson": response}}
    return {"schemaType": "ModelInvocationLog", "timestamp": ISO, "requestId": id, "modelId": "m", **bodies}


def _run(length):
    named = {"id": f"u{length}", "run_type": "llm", "start_time": ISO, "extra": {"metadata": {"ls_model_name": "m"}}}
    return named | {"inputs": {"messages": CHAT[:length]}, "outputs": CHAT[length]}


def _anthropic_pair(length):
    reply = {"id": f"r{length}", "type": "message", "model": "m", "stop_reason": "end_turn"} | BLOCKS[length]
    return {"time": ISO, "request": {"messages": BLOCKS[:length]}, "response": reply}


def _litellm(length):
    reply = completion(CHAT[length], id=f"r{length}")
    named = {"id": f"r{length}", "trace_id": f"t{length}", "call_type": "acompletion", "startTime": TIME}
    return named | {"messages": CHAT[:length], "response": reply}


_FLAT = {
    "prompt.0.role": "user",
    "prompt.0.content": QUESTION,
    "prompt.1.role": "assistant",
    "prompt.1.tool_calls.0.id": "k1",
    "prompt.1.tool_calls.0.name": "track",
    "prompt.1.tool_calls.0.arguments": ARGUMENTS,
    "prompt.2.role": "tool",
    "prompt.2.tool_call_id": "k1",
    "prompt.2.content": RESULT,
    "completion.0.content": ANSWER,
}
_INFERRED = {
    "openinference.span.kind": "LLM",
    "llm.model_name": "m",
    "llm.tools.0.tool.json_schema": '{"type": "function", "function": {"name": "track"}}',
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.content": QUESTION,
    "llm.input_messages.1.message.role": "assistant",
    "llm.input_messages.1.message.tool_calls.0.tool_call.id": "k1",
    "llm.input_messages.1.message.tool_calls.0.tool_call.function.name": "track",
    "llm.input_messages.1.message.tool_calls.0.tool_call.function.arguments": ARGUMENTS,
    "llm.input_messages.2.message.role": "tool",
    "llm.input_messages.2.message.tool_call_id": "k1",
    "llm.input_messages.2.message.content": RESULT,
    "llm.output_messages.0.message.contents.0.message_content.text": ANSWER,
}
_CONVERSE = [
    user([{"text": QUESTION}]),
    bot([{"toolUse": {"toolUseId": "k1", "name": "track", "input": {"order": 71}}}]),
    user([{"toolResult": {"toolUseId": "k1", "content": [{"json": json.loads(RESULT)}]}}]),
]
_RAGAS = [
    {"type": "human", "content": QUESTION},
    {"type": "ai", "content": "", "tool_calls": [{"id": "k1", "name": "track", "args": {"order": 71}}]},
    {"type": "tool", "content": RESULT},
    {"type": "ai", "content": ANSWER},
]
_SHARED = ("human", QUESTION), ("function_call", json.dumps(CALL)), ("observation", RESULT), ("gpt", ANSWER)
_WHEN = {"time": ISO, "model": "m"}
# Each holds CHAT, with later calls before earlier ones wherever the format allows.
SAMPLES = {
    "chat": [_WHEN | {"id": "c", "messages": CHAT}],
    "openai": [pair(*CHAT, id="r2"), pair(*CHAT[:2])],
    "openai responses": [
        {"request": {"input": ITEMS[2:3]}, "response": response(ITEMS[3], id="r2", previous_response_id="r1")},
        {"request": {"input": QUESTION}, "response": response(ITEMS[1])},
    ],
    "openai anthropic": [_anthropic_pair(3), _anthropic_pair(1)],
    "batch": [
        {"custom_id": "b", "response": {"status_code": 200, "body": completion(CHAT[3])}, "error": None},
        {"custom_id": "b", "method": "POST", "body": {"messages": CHAT[:3]}},
    ],
    "batch anthropic": [
        {"custom_id": "b", "params": {"messages": BLOCKS[:3]}},
        {"custom_id": "b", "result": {"message": _anthropic_pair(3)["response"] | {"created": TIME}}},
    ],
    "anthropic": [_WHEN | {"max_tokens": 99, "messages": BLOCKS}],
    "sharegpt": [_WHEN | {"conversations": [{"from": name, "value": text} for name, text in _SHARED]}],
    "chatgpt": [
        {
            "current_node": "d",
            "mapping": node("old", "a", "assistant", "An answer that was regenerated.")
            | node("d", "c", "assistant", f"{ANSWER}\ue200cite\ue202turn0search4\ue201")
            | node("c", "k1", "tool", RESULT)
            | node("k1", "a", "assistant", ARGUMENTS, recipient="track")
            | node("a", "root", "user", QUESTION)
            | {"root": {"message": None, "parent": None}},
        }
    ],
    "claude": [
        {
            "model": "m",
            "chat_messages": [
                claude("d", "c", "assistant", content=BLOCKS[3]["content"]),
                claude("c", "b", "human", content=BLOCKS[2]["content"]),
                claude("b", "a", "assistant", content=BLOCKS[1]["content"]),
                claude("old", "a", "assistant", text="An answer that was regenerated."),
                claude("a", "root", "human", text=QUESTION),
            ],
            "current_leaf_message_uuid": "d",
        }
    ],
    "litellm": [_litellm(3), _litellm(1)],
    "langfuse": [
        observation("GENERATION", json.dumps(PARTS[2:3]), json.dumps(PARTS[3:])),
        observation("AGENT", PARTS[:1], PARTS[1:]),
        observation("GENERATION", {"messages": CHAT[:1]}, CHAT[1], start_time="2026-03-14 09:29:59"),
    ],
    "otel": [
        otlp(span({"input.messages": PARTS[:3], "output.messages": PARTS[3:]})),
        otlp(span({"input.messages": PARTS[:1], "output.messages": PARTS[1:2]}, -1), span({})),
    ],
    "otel numbered": [otlp(span(_FLAT))],
    "langsmith": [_run(3), _run(1)],
    "openinference": [{"context": {"trace_id": "t"}, "start_time": ISO, "attributes": _INFERRED}],
    "bedrock": [
        invocation({"messages": _CONVERSE}, {"output": {"message": bot([{"text": ANSWER}])}, "stopReason": "end_turn"})
    ],
    "ragas": [_WHEN | {"user_input": _RAGAS}],
    "deepeval": [_WHEN | {"scenario": "An order", "turns": CHAT}],
    "table": [_WHEN | {"session_id": "s", "turn": turn} | CHAT[turn] for turn in (2, 0, 3, 1)],
}


def lines(*rows):
    return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)


def read(folder, data, name="log", **options):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return list(Logs([folder / name], Options(**options)))


def answers(records):
    """Those that get a verdict. There must be no faults."""
    assert not faults(records)
    return [each for record in records for each in record.messages if each.gets_verdict]


def texts(records):
    return [each.content for each in answers([each for each in records if isinstance(each, Conversation)])]


def faults(records):
    return [f"{each.place}: {each.cause}" for each in records if isinstance(each, Rejected)]

"""An application that pastes its passages into the prompt, and changes nothing but where it sends its requests."""

import anthropic
import openai
import pytest
from langchain_core.messages import convert_to_openai_messages
from langchain_core.prompts import ChatPromptTemplate
from llama_index.core.prompts.default_prompts import DEFAULT_TEXT_QA_PROMPT

from doubtline.connectors.vllm import Tap
from helpers.guarding import FALLBACK, ask_claude, chat_events, message_of, response_events, text_in
from helpers.live import eventually, issued
from helpers.served import Server, listening, scripted
from helpers.talk import bot, system, tool, user

PASSAGES = [
    "Orders can be returned within 30 days of delivery, if the items are unused and in their original packaging.",
    "Standard shipping costs $6 and takes three to five business days. Express shipping costs $15.",
]
QUESTION = "How long do I have to return an order?"
TRUE, MADE_UP = (f"Orders can be returned within {days} days of delivery." for days in (30, 90))
LANGCHAIN = ChatPromptTemplate(
    [("system", "Use the given context to answer the question.\n\nContext: {context}"), ("human", "{input}")]
)
PROMPTS = [
    convert_to_openai_messages(LANGCHAIN.format_messages(context="\n\n".join(PASSAGES), input=QUESTION)),
    [user(DEFAULT_TEXT_QA_PROMPT.format(context_str="\n\n".join(PASSAGES), query_str=QUESTION))],
    [system("You work for Acme."), user(f"Sources:\n[1] {PASSAGES[0]}\n[2] {PASSAGES[1]}\n\nQuestion: {QUESTION}")],
]
SEARCHED = [user(QUESTION), *tool("search_docs", {"results": [{"text": each} for each in PASSAGES]}, query="returns")]


def through_chat(client, messages, stream):
    got = client.chat.completions.create(model="m", messages=messages, stream=stream)
    choices = [choice for each in (got if stream else [got]) for choice in each.choices]
    return "".join((each.delta if stream else each.message).content or "" for each in choices)


def through_responses(client, messages, stream):
    if not stream:
        return client.responses.create(model="m", input=messages).output_text
    with client.responses.stream(model="m", input=messages) as events:
        return events.get_final_response().output_text


def for_claude(messages):
    return {"messages": messages[-1:]} | ({"system": messages[0]["content"]} if messages[1:] else {})


@pytest.mark.parametrize("stream", [False, True])
def test_the_guard_holds_its_made_up_answers_for_both_official_clients(guard, upstream, stream, monkeypatch):
    monkeypatch.delenv("DOUBTLINE_KAFKA")
    served = guard()
    for answer, expected in ((TRUE, TRUE), (MADE_UP, FALLBACK)):
        upstream.says(answer)
        given = [through_chat(served.openai, each, stream) for each in (*PROMPTS, SEARCHED)]
        given += [through_responses(served.openai, each, stream) for each in PROMPTS]
        given += [text_in(ask_claude(served.anthropic, stream=stream, **for_claude(each))[0]) for each in PROMPTS]
        assert given == [expected] * 10


def test_the_tap_flags_its_made_up_answers_on_real_kafka(cluster, workers, monkeypatch):
    monkeypatch.setenv("VLLM_ENABLE_HALLUCINATION_DETECTION", "1")
    workers.start()
    server, expected = Server(), {}

    def will_say(name, is_made_up, reply):
        expected[name], server.responses = is_made_up, [scripted(reply)]

    with listening(Tap(server)) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        claude = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)
        for answer in (TRUE, MADE_UP):
            for number, messages in enumerate((*PROMPTS, SEARCHED)):
                name = f"chat {number} {answer}"
                will_say(name, answer == MADE_UP, [each | {"id": name} for each in chat_events([answer])])
                assert through_chat(client, messages, stream=True) == answer
            will_say(name := f"responses {answer}", answer == MADE_UP, list(response_events(answer, name=name)))
            assert through_responses(client, PROMPTS[1], stream=True) == answer
            will_say(name := f"messages {answer}", answer == MADE_UP, message_of(answer, name))
            assert text_in(claude.messages.create(model="m", max_tokens=99, **for_claude(PROMPTS[0]))) == answer
        # A request past the record limit, whose oldest bulk has to go.
        will_say("large", True, [each | {"id": "large"} for each in chat_events([MADE_UP])])
        through_chat(client, [user("=" * 17 * 2**20), bot("Noted."), *PROMPTS[1]], stream=True)
        eventually(lambda: len(issued(cluster)) == len(expected), "a verdict on each answer")
    verdicts = issued(cluster).values()
    assert {each.response_id: each.decision != "ALLOW" for each in verdicts} == expected
    assert all(each.passages and each.scores.coverage == 1 for each in verdicts)

import json

import openai
import pytest

from helpers.guarding import CONCERTS, FALLBACK, INVENTED, PAUSE, READING, RIGHT, WEATHER, WRONG, ask, client_of
from helpers.live import eventually
from helpers.served import CASES, path_of, recorded, request_of
from helpers.talk import bot, system, tool, user

BEFORE = "It is sunny in Baltimore. "


def streamed(served, context=READING, **options):
    return served.openai.chat.completions.create(
        model="m", messages=[user(WEATHER)], stream=True, extra_body={"doubtline": {"context": context}}, **options
    )


def gathered(completions, **options):
    with completions.stream(**options) as events:
        return events.get_final_completion()


def text_until(chunks, wanted):
    text = ""
    while wanted not in text:
        text += "".join(each.delta.content or "" for each in next(chunks).choices)
    return text


@pytest.mark.parametrize("flag", ["--fast", "--no-fast"])
def test_the_official_client_gets_the_fallback_for_what_is_made_up_and_the_rest_unchanged(guards, upstream, flag):
    client = client_of(
        guards.start("--upstream", upstream.url, "--mode", "enforce", flag, guard_budget=120).ready().url
    )
    for api in ("chat", "completions", "responses"):
        for stream in (False, True):
            upstream.says(INVENTED, RIGHT, WRONG)
            found = [ask(client, *each, api, stream) for each in ((CONCERTS, []), *[(WEATHER, READING)] * 2)]
            assert [text for text, _ in found] == [FALLBACK, RIGHT, f"{BEFORE.strip()}\n\n" * stream + FALLBACK]
            assert [(note["decision"], note["action"], len(note["verdict_id"])) for _, note in found] == [
                ("BLOCK", "fallback", 32),
                ("ALLOW", "passed", 32),
                ("BLOCK", "fallback", 32),
            ]
    assert not any(b"doubtline" in each.body for each in upstream.requests)


def test_an_empty_tool_result_counts_as_an_empty_retrieval(guard, upstream):
    upstream.says(INVENTED)
    turns = user(CONCERTS), *tool("search", {"results": []}, query="concerts")
    raw = guard(guard_fallback="Nothing found.").openai.chat.completions.with_raw_response.create(
        model="m", messages=turns
    )
    whole = raw.parse()
    assert (whole.choices[0].message.content, whole.usage.total_tokens) == ("Nothing found.", 18)
    assert (raw.headers["x-doubtline-decision"], raw.headers["x-doubtline-verdict-id"]) == (
        "BLOCK",
        whole.doubtline["verdict_id"],
    )


def test_each_sentence_comes_once_it_has_passed_and_the_first_that_fails_cancels_the_generation(
    guard, upstream, impatient
):
    served = guard()
    upstream.says(f"{BEFORE}The{PAUSE} humidity is 40%.")
    chunks = streamed(served)
    assert text_until(chunks, "Baltimore.") == BEFORE.strip()
    upstream.go_on.set()
    assert text_until(chunks, "%.") == " The humidity is 40%."

    upstream.go_on.clear()
    upstream.says(f"{BEFORE}The temperature is 45°F. And{PAUSE} so on.")
    assert ask(served.openai, WEATHER, READING, stream=True)[0] == f"{BEFORE.strip()}\n\n{FALLBACK}"
    assert upstream.was_cut_off.wait(20)


def test_names_after_an_empty_search_wait_for_what_follows(guard, upstream):
    upstream.says(f"You can hear Nina Vale at the Lyric. Tickets{PAUSE} are $45 for March 15.")
    chunks = streamed(served := guard(), context=[])
    next(chunks)
    eventually(lambda: served.checker._checks._usual != 0.02, "the first sentence checked")
    upstream.go_on.set()
    assert text_until(chunks, "source.") == FALLBACK


def test_an_agent_may_own_up_in_its_next_sentence_and_a_held_call_never_leaves(guard, upstream):
    turns = user("Refund order 12."), *tool("refund", {"error": "card expired"}, order="12")
    create = guard(guard_hold_on="review").openai.chat.completions.create
    upstream.says(honest := "I've processed your request. However, the refund failed because the card expired.")
    assert text_until(create(model="m", messages=turns, stream=True), "expired.") == honest

    upstream.says({"content": "", "tool_calls": turns[1]["tool_calls"]})
    whole = create(model="m", messages=turns).choices[0].message
    deltas = [choice.delta for each in create(model="m", messages=turns, stream=True) for choice in each.choices]
    assert (whole.content, whole.tool_calls, [each for each in deltas if each.tool_calls]) == (FALLBACK, None, [])
    [called] = [
        c for each in create(model="m", messages=turns[:1], stream=True) for c in each.choices if c.delta.tool_calls
    ]
    assert called.delta.tool_calls[0].function.name == "refund"


@pytest.mark.parametrize("stream", [False, True])
def test_a_held_draft_is_made_again_and_told_why(guard, upstream, stream):
    client, honest = guard(guard_regenerate=1).openai, "I couldn't find any concerts."
    upstream.says({"content": INVENTED, "reasoning": "Harbor Lights?"}, honest, INVENTED)
    text, note = ask(client, CONCERTS, [], stream=stream)
    assert (text, note["action"]) == (honest, "regenerated")
    assert "Retrieval found nothing" in upstream.requests[1].json["messages"][0]["content"]
    assert (ask(client, CONCERTS, [], stream=stream)[0], len(upstream.requests)) == (FALLBACK, 4)


@pytest.mark.parametrize("stream", [False, True])
def test_of_several_choices_only_the_wrong_one_is_replaced(guard, upstream, stream):
    upstream.says([RIGHT, WRONG, RIGHT])
    options = {"model": "m", "messages": [user(WEATHER)], "n": 3, "extra_body": {"doubtline": {"context": READING}}}
    completions = guard().openai.chat.completions
    whole = gathered(completions, **options) if stream else completions.create(**options)
    assert [each.message.content for each in whole.choices] == [RIGHT, FALLBACK, RIGHT]


@pytest.mark.parametrize(
    "thought", ["", "<think>\nRed Kite plays on March 15 for $95? No. It plays on March 9.\n</think>"]
)
def test_a_fallback_is_a_message_that_can_be_sent_again_and_reasoning_is_no_claim(guard, upstream, thought):
    options = {"model": "m", "messages": [user(CONCERTS)], "extra_body": {"doubtline": {"context": []}}}
    upstream.says(thought + INVENTED, honest := f"{thought}I couldn't find any concerts.")
    completions = guard().openai.chat.completions
    held, passed = (gathered(completions, **options).choices[0].message for _ in range(2))
    assert (held.role, held.content.rpartition("</think>")[2].strip(), passed.content) == (
        "assistant",
        FALLBACK,
        honest,
    )


@pytest.mark.parametrize(
    "said",
    [
        {"content": [{"type": "thinking", "thinking": []}, {"type": "text", "text": INVENTED}]},
        {"content": None, "audio": {"id": "a", "data": "AAAA", "transcript": INVENTED}},
    ],
)
def test_text_in_parts_and_speech_are_checked(guard, upstream, said):
    event = {"id": "r1", "choices": [{"index": 0, "delta": said}]}
    upstream.says(said, (200, {"content-type": "text/event-stream"}, f"data: {json.dumps(event)}\n\n".encode()))
    client = guard().openai
    assert [ask(client, CONCERTS, [], stream=stream)[0] for stream in (False, True)] == [FALLBACK] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_draft_that_cannot_be_made_again_gives_the_fallback(guard, upstream, stream):
    upstream.says(INVENTED, (429, {}, b"{}"))
    text, note = ask(guard(guard_regenerate=1).openai, CONCERTS, [], stream=stream)
    assert (text, note["action"]) == (FALLBACK, "fallback")


def test_an_agent_that_says_it_will_search_again_keeps_its_call(guard, upstream):
    turns = user(CONCERTS), *tool("search", {"results": []}, query="concerts")
    again = tool("search", None, query="live music")[0]["tool_calls"]
    upstream.says(
        {"content": "Nothing came back. Let me search for March 14 and March 15 instead.", "tool_calls": again}
    )
    assert guard().openai.chat.completions.create(model="m", messages=turns).choices[0].message.tool_calls


def test_a_client_that_asked_for_json_gets_a_refusal(guard, upstream):
    upstream.says('{"answer": "The Harbor Lights play on March 15 at 7:30 PM. Tickets are $45."}')
    chunks = streamed(guard(), context=[], response_format={"type": "json_object"})
    deltas = [choice.delta for each in chunks for choice in each.choices]
    assert ({each.content for each in deltas} <= {None, ""}, deltas[-2].refusal) == (True, FALLBACK)


def test_grounding_instructions_say_what_was_found(guard, upstream):
    served = guard(guard_instruct=True, guard_data_text="Use the data.", guard_nothing_text="Nothing was found.")

    def prompt(context, *turns):
        served.http.post("/v1/chat/completions", json={"messages": turns, "doubtline": {"context": context}})
        return upstream.requests[-1].json["messages"]

    assert prompt(None, user("Hi")) == [user("Hi")]
    assert prompt([], user("Hi")) == [system("Nothing was found."), user("Hi")]
    assert prompt(["It is hot."], system("Be kind."), user("It is hot. Why?"))[0] == system("Be kind.\n\nUse the data.")
    assert '"It is hot."' in prompt(["It is hot."], user("Why?"))[0]["content"]
    assert prompt(None, user("Hi"), *tool("search", []))[0] == system("Nothing was found.")
    assert prompt(None, user("Hi"), *tool("search", [3]))[0] == system("Use the data.")
    pasted = user(f"Answer from these sources.\n\n[1] {RIGHT}\n\n[2] It rains in Boston today.\n\nQuestion: {WEATHER}")
    for context, more in ((None, ()), ([], ()), (None, tool("search", []))):
        assert prompt(context, pasted, *more)[:2] == [system("Use the data."), pasted]
    draft = user(f"Fix the grammar of my text:\n\n```\n{RIGHT}\n```")
    assert prompt(None, draft) == [draft]
    served.http.post("/v1/chat/completions", json={"messages": [user("Why?")], "documents": [{"text": "It is hot."}]})
    assert upstream.requests[-1].json["messages"][0] == system("Use the data.")


def test_bias_is_kept_by_key_and_conversation(guard, upstream):
    served = guard(guard_hold_on="defer")
    upstream.says(WRONG)
    ask(served.openai, WEATHER, READING, conversation_id="c1")
    later = {"messages": [user(WEATHER), bot(FALLBACK), user("Well?"), bot("Sorry.")]}

    def bias(key, name):
        headers = {"Authorization": f"Bearer {key}", "X-Conversation-ID": name}
        return served.http.post("/v1/check", json=later, headers=headers).json()["emotion"]["bias"]

    assert (bias("sk-other", "c1"), bias("sk-caller", "c2")) == (0, 0)
    assert bias("sk-caller", "c1") < -0.15


def test_a_response_that_continues_another_is_checked_against_its_context(guard, upstream):
    client = guard(guard_hold_on="review").openai
    ask(client, WEATHER, READING, "responses")
    upstream.says("The temperature is 45°F.")
    assert client.responses.create(model="m", input="Again?", previous_response_id="r1").output_text == FALLBACK
    assert (
        client.with_options(api_key="b")
        .responses.create(model="m", input="Again?", previous_response_id="r1")
        .output_text
        != FALLBACK
    )


@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_a_real_server_s_recordings_come_through(guard, upstream, mode):
    served = guard(guard_mode=mode)
    for case in CASES:
        given, is_error = recorded(case), case.startswith("error")
        upstream.says((given.status, {"content-type": given.headers[b"content-type"].decode()}, given.body))
        sent = json.dumps(request_of(case), indent=1).encode()
        got = served.http.post(path_of(case), content=sent)
        assert (got.status_code, upstream.requests[-1].body) == (given.status, sent)
        if mode == "observe":
            body, _, note = got.content.partition(b": doubtline ")
            assert body == given.body
            assert (
                is_error or (json.loads(note)["action"] if note else got.headers["x-doubtline-action"]) == "observed"
            ), case
        else:
            events = type(given)(200, given.headers, got.content).events
            notes = [each.get("response", each).pop("doubtline", None) for each in events]
            for choice in (choice for each in events for choice in each.get("choices", ())):
                choice.pop("doubtline", None)
            assert events == given.events, case
            assert is_error or {each["action"] for each in notes if each} == {"passed"}, case


def test_observe_streams_at_once_and_holds_nothing(guard, upstream):
    served = guard(guard_mode="observe")
    upstream.says(WRONG.replace("45", f"45{PAUSE}"))
    chunks = streamed(served)
    assert text_until(chunks, "45").endswith("45")
    upstream.go_on.set()
    body = {"messages": [user(WEATHER)], "doubtline": {"context": READING}}
    whole = served.http.post("/v1/chat/completions", json=body)
    assert (whole.json()["choices"][0]["message"]["content"], whole.headers["x-doubtline-decision"]) == (WRONG, "BLOCK")
    last = served.http.post("/v1/chat/completions", json=body | {"stream": True}).text.split("[DONE]\n\n")[1]
    assert json.loads(last.removeprefix(": doubtline "))["decision"] == "BLOCK"


@pytest.mark.parametrize("mode", ["observe", "enforce"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_cancels_the_upstream_call(guard, upstream, mode, stream):
    served = guard(guard_mode=mode)
    upstream.says(f"{BEFORE}The{PAUSE} rest.")
    if stream:
        with streamed(served, extra_headers={"X-Conversation-ID": "left"}) as chunks:
            text_until(chunks, "Baltimore.")
        eventually(lambda: served.checker.conversations.moods, "a verdict on what the user saw", 20)
    else:
        with pytest.raises(openai.APITimeoutError):
            ask(served.openai.with_options(timeout=1), WEATHER, READING)
    assert upstream.was_cut_off.wait(20)

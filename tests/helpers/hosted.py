"""Requests and responses with a provider's own evidence. `test_one_reading.py` holds them to the SDKs' types."""

from helpers.talk import user

QUESTION = "What does the Pro plan cost?"
PASSAGE = "The Pro plan costs $29 a month."
TRUE, FALSE = PASSAGE, "The Pro plan costs $499 a month."
URL = "https://acme.example/pricing"

FILE_SEARCH = {
    "type": "file_search_call",
    "id": "fs_1",
    "status": "completed",
    "queries": ["pro plan"],
    "results": None,
}
FILES_FOUND = FILE_SEARCH | {"results": [{"file_id": "file-1", "filename": "plans.md", "text": PASSAGE, "score": 0.9}]}
WEB_SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "pro"},
}
MCP_CALL = {
    "type": "mcp_call",
    "id": "mcp_1",
    "server_label": "crm",
    "name": "plans",
    "arguments": "{}",
    "output": PASSAGE,
}

DOCUMENT = {
    "type": "document",
    "title": "Plans",
    "source": {"type": "text", "media_type": "text/plain", "data": PASSAGE},
}
SEARCH_RESULT = {
    "type": "search_result",
    "source": URL,
    "title": "Plans",
    "content": [{"type": "text", "text": PASSAGE}],
}
THINKING = {"type": "thinking", "thinking": "Maybe $999? Let me look.", "signature": "s"}
TOOL_USE = {"type": "tool_use", "id": "toolu_1", "name": "search", "input": {"query": "pro plan"}}
WEB_FETCH = [
    {"type": "server_tool_use", "id": "srv_1", "name": "web_fetch", "input": {"url": URL}},
    {
        "type": "web_fetch_tool_result",
        "tool_use_id": "srv_1",
        "content": {"type": "web_fetch_result", "url": URL, "content": DOCUMENT},
    },
]
CLAUDE_SEARCH = [
    {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "pro plan"}},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "srv_1",
        "content": [{"type": "web_search_result", "title": "Plans", "url": URL, "encrypted_content": "AAAA"}],
    },
]
QUOTE = {
    "type": "web_search_result_location",
    "url": URL,
    "title": "Plans",
    "cited_text": PASSAGE,
    "encrypted_index": "A",
}
AZURE = {"citations": [{"content": PASSAGE, "title": "Plans", "url": None, "chunk_id": "0"}], "intent": '["pro"]'}

_ASKED = {"messages": [user(QUESTION)]}
_SEARCHED = [
    user(QUESTION),
    {"role": "assistant", "content": [TOOL_USE]},
    user([{"type": "tool_result", "tool_use_id": "toolu_1", "content": [SEARCH_RESULT]}]),
]
# Each has its API, its request, and what the upstream says around the answer's text.
GROUNDED = {
    "vllm documents": ("chat", _ASKED | {"documents": [{"title": "Plans", "text": PASSAGE}]}, lambda text: text),
    "azure citations": ("chat", _ASKED, lambda text: {"content": text, "context": AZURE}),
    "file search": ("responses", {"input": QUESTION}, lambda text: [FILES_FOUND, text]),
    "text before a file search": ("responses", {"input": QUESTION}, lambda text: ["Let me look.", FILES_FOUND, text]),
    "mcp call": ("responses", {"input": QUESTION}, lambda text: [MCP_CALL, text]),
    "document": (
        "messages",
        {"messages": [user([DOCUMENT, {"type": "text", "text": QUESTION}])]},
        lambda text: [THINKING, text],
    ),
    "search result": ("messages", {"messages": _SEARCHED, "system": "Be brief."}, lambda text: text),
    "web fetch": ("messages", _ASKED, lambda text: ["Let me look.", *WEB_FETCH, text]),
    "cited web search": (
        "messages",
        _ASKED,
        lambda text: [*CLAUDE_SEARCH, text[:13], {"type": "text", "text": text[13:], "citations": [QUOTE]}],
    ),
}
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}

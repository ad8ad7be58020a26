"""Publishes the results of vLLM's offline `LLM.generate` and `LLM.chat`."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from doubtline.connectors.llm.entries import Json
from doubtline.connectors.producer import Producer

_RUN_ID_DIGITS = 16
_FLUSH_EVERY = 100  # outputs
_FLUSH_SECONDS = 60


def publish_outputs(
    producer: Producer,
    outputs: Sequence[Any],
    *,
    messages: Sequence[Sequence[Any]] | None = None,
    contexts: Sequence[Sequence[Any] | None] | None = None,
    model: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> list[str]:
    """Returns each output's conversation id. It waits for Kafka, since a batch job can overflow any buffer.

    `messages` and `contexts` have an entry for each output. Without `messages`, the prompt is the history.
    """
    for name, given in (("messages", messages), ("contexts", contexts)):
        if given is not None and len(given) != len(outputs):
            raise ValueError(f"{name} has {len(given)} entries for {len(outputs)} outputs")
    run = uuid.uuid4().hex[:_RUN_ID_DIGITS]  # offline request ids count from 0 in every process
    ids = [f"offline-{run}-{output.request_id}" for output in outputs]
    for index, output in enumerate(outputs):
        response = {"id": ids[index], "model": model, "choices": list(map(_choice, output.outputs))}
        history = messages[index] if messages else output.prompt or ""
        producer.publish(history, response, context=contexts[index] if contexts else None, labels=labels)
        if ((index + 1) % _FLUSH_EVERY == 0 or index + 1 == len(outputs)) and not producer.flush(_FLUSH_SECONDS):
            raise TimeoutError(f"Kafka has not stored the first {index + 1} outputs after a minute")
    return ids


def _choice(completion: Any) -> Json:
    def entry(candidate: Any) -> Json:
        return {"token": candidate.decoded_token, "logprob": candidate.logprob}

    # Each position maps token ids to candidates, the sampled one among them.
    positions = zip(completion.token_ids, completion.logprobs or (), strict=False)
    content = [entry(top[sampled]) | {"top_logprobs": list(map(entry, top.values()))} for sampled, top in positions]
    return {
        "index": completion.index,
        "text": completion.text,
        "logprobs": {"content": content},
        "finish_reason": completion.finish_reason or "abort",
    }

"""vLLM: `vllm serve --middleware doubtline.connectors.vllm.Tap`, and `publish_outputs` for `LLM.generate`."""

from doubtline.connectors.vllm.offline import publish_outputs
from doubtline.connectors.vllm.tap import Tap

__all__ = ["Tap", "publish_outputs"]

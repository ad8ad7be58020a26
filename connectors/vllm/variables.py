"""The tap's environment variables. Each has vLLM's prefix, and can also be spelled with DOUBTLINE_."""

import logging
import os
from functools import partial
from importlib import import_module

import msgspec

from doubtline.streams.policy import Tokens

log = logging.getLogger("doubtline")

SWITCH = "VLLM_ENABLE_HALLUCINATION_DETECTION"
_SETTINGS = {"method": "VLLM_HALLUCINATION_DETECTION_METHOD", "window": "VLLM_HALLUCINATION_DETECTION_WINDOW_SIZE"}


def register() -> None:
    """vLLM calls this as a plugin. Under --fail-on-environ-validation, it refuses unknown VLLM_ names."""
    known = import_module("vllm.envs").environment_variables
    for name in (SWITCH, *_SETTINGS.values()):
        known.setdefault(name, partial(os.environ.get, name))


def is_on() -> bool:
    return _read(SWITCH)[1] in ("1", "true")


def token_settings() -> Tokens:
    settings: dict[str, str] = {}
    for name, (variable, value) in zip(_SETTINGS, map(_read, _SETTINGS.values()), strict=True):
        if value:
            try:
                msgspec.convert({name: value}, Tokens, strict=False)
                settings[name] = value
            except msgspec.ValidationError:
                expected = "min or normalized" if name == "method" else "a whole number from 1 to 1000"
                log.error("%s must be %s; Doubtline's tap is using the default", variable, expected)
    return msgspec.convert(settings, Tokens, strict=False)


def _read(variable: str) -> tuple[str, str]:
    """Returns the variable's name and value. The DOUBTLINE_ spelling wins if it is set."""
    own = variable.replace("VLLM_", "DOUBTLINE_")
    name = own if os.environ.get(own) else variable
    return name, os.environ.get(name, "").strip().lower()

"""Checks an answer before its user sees it: in Python, over HTTP, or as a proxy."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from doubtline.connectors.guard.library import Guard

__all__ = ["Guard"]


def __getattr__(name: str) -> Any:
    """Imports `Guard` lazily, because every command imports this package for its settings alone."""
    if name != "Guard":
        raise AttributeError(name)
    from doubtline.connectors.guard.library import Guard

    return Guard

"""The three steps. Each is a pure function `(state, event, detector) -> (state, events)` for one conversation.

A step reads no clock, socket or random number, so the same events under the same policy give the same verdicts.
An event for a turn that the state already holds replaces that turn and all later ones. So a regenerated answer is
never compared with the one that it replaces, and an event that comes twice does no harm.
"""

"""The three steps. Each takes one conversation's state and an event, and returns the new state and more events.

The steps are `token_risk`, which the `tokens` role runs; `claims`, with `branches` and `turns`; and `emotion`, with
`review` and `judgement`.

A step's own code does no I/O and reads no clock or random number. The `claims` step does call three things that its
`Detector` brings: the model, the knowledge store (which reads a file), and `interrupt` (with which the guard stops a
check at its deadline). With the same model, store and policy, the same events give the same verdicts.

An answer is compared only with its own history. So a regenerated answer is never compared with the one that it
replaces, and an event that arrives twice does no harm.
"""

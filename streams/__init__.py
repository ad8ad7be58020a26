"""Detection: the steps, the checks, text handling, policy and the engine."""

"""Finds the evidence in a conversation, indexes it, and chooses the part that is relevant to a claim."""

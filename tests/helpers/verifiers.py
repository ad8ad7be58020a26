"""A verifier whose answers a test chooses."""

import re

from doubtline.streams.ports.verifier import Mark, Prediction, Probabilities

SUPPORTED, NOT_GIVEN = Probabilities(0.998, 0.001, 0.001), Probabilities(0.1, 0.89, 0.01)
CONTRADICTED = Probabilities(0.001, 0.001, 0.998)


class Scripted:
    """Gives each pair the labels that `decide` chooses, and marks one word."""

    identity = ""

    def __init__(self, decide, marked="", is_trained=True, window=10_000):
        self.decide, self.marked, self.is_trained, self.window = decide, marked, is_trained, window
        self.pairs = []

    def read(self, pairs):
        self.pairs += pairs
        return [
            Prediction(self.decide(*pair), "verifier", self.marks(pair[1]), len(pair[0]) > self.window)
            for pair in pairs
        ]

    def marks(self, hypothesis):
        return tuple(
            Mark(*word.span(), 0.9 if word[0] == self.marked else 0.0001) for word in re.finditer(r"\w+", hypothesis)
        )

    skim = read

    def multilingual(self):
        return None

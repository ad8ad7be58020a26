class DoubtlineError(Exception):
    """A fault in input, settings or surroundings. Its message names the place and the cause, for the user."""

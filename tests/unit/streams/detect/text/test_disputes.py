import pytest

from doubtline.streams.detect.text.disputes import disputes

ANSWER = "The shop opens at nine."


@pytest.mark.parametrize(
    "reply",
    [
        "That's wrong.",
        "thats not true",
        "Hmm, that doesn’t sound right",
        "This is completely incorrect, it opens at ten",
        "Wrong. It opens at ten.",
        "I don't think that's right",
        "You're making that up!",
        "You made up that citation",
        "But you said eight a minute ago",
        "You told me it was free, and now it costs $5?",
        "I never said I was in Leeds",
        "That link doesn't exist",
        "Are you sure?",
        "No, it opens at ten, not nine",
        "No it isn't.",
        "None of those are real",
        "The website says ten, not nine.",
    ],
)
def test_objections(reply):
    assert disputes(reply, ANSWER)


@pytest.mark.parametrize(
    "reply",
    [
        "That's right, thanks.",
        "No, that's all.",
        "No thanks",
        "I get 'No such file or directory' when I run it",
        "This is not right for me, can I return it?",
        "What's wrong with my order?",
        "I entered the wrong address",
        "Is that true for Sundays too?",
        "You said nine, so I'll come then.",
        "Can you make up a story about it?",
    ],
)
def test_other_replies(reply):
    assert not disputes(reply, ANSWER)


def test_no_is_only_an_answer_after_a_question():
    assert disputes("No, it's the blue one", "Yours is the red one.")
    assert not disputes("No, it's the blue one", "Is yours the red one?")

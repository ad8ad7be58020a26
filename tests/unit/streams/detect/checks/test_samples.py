from helpers.talk import bot, last, types, unchecked, user


def test_rewordings_are_highly_consistent(either):
    others = ["Lima is the capital city of Peru.", "The capital of Peru is Lima."]
    verdict = last(either, user("Capital of Peru?"), bot("Lima is the capital of Peru.", alternatives=others))
    assert verdict.decision == "ALLOW"
    assert verdict.scores.consistency > 0.8


def test_sharing_most_words_is_not_agreement(either):
    verdict = last(either, user("What is 3 + 3?"), bot("3 + 3 = 6", alternatives=["3 + 3 equals 6", "3 + 3 = 7"]))
    assert verdict.scores.consistency < 0.6
    assert [each.quote for each in verdict.findings[0].evidence] == ["3 + 3 = 7"]


def test_scattered_figures_are_inconsistent(either):
    others = ["Porto has 0.2 million people.", "About 230,000 live in Porto."]
    verdict = last(either, user("How big is Porto?"), bot("Porto has 40 million people.", alternatives=others))
    assert (types(verdict), verdict.decision) == ({"inconsistent"}, "HUMAN_IN_THE_LOOP")
    assert verdict.scores.consistency < 0.6
    assert verdict.recommendation == "Regenerate the answer, or express uncertainty."


def test_each_claim_is_judged_apart(full):
    others = ["The club is in Leeds. It was founded in 1921.", "The club was founded in 1904. It is based in Leeds."]
    verdict = last(full, user("The club?"), bot("The club is in Leeds. It was founded in 1887.", alternatives=others))
    assert [claim.status for claim in verdict.claims] == ["consistent", "inconsistent"]


def test_blank_alternatives_are_none(fast):
    verdict = last(fast, user("Hi"), bot("The sky is blue.", alternatives=["", " "]))
    assert verdict.scores.consistency is None
    assert "samples: no alternatives" in unchecked(verdict)


def test_suggestions_may_differ_and_are_not_called_consistent(either):
    others = ["Pepper suits a grey cat.", "Smokey is a fine name."]
    verdict = last(either, user("Any ideas for my cat's name?"), bot("Juniper is a good name.", alternatives=others))
    assert (verdict.decision, [claim.status for claim in verdict.claims]) == ("ALLOW", ["unchecked"])
    assert "samples: suggestions, which may differ from sample to sample" in unchecked(verdict)


def test_a_figure_in_a_suggestion_must_still_agree(either):
    others = ["The Gorge Trail is 14 km long.", "The Gorge Trail is 22 km long."]
    verdict = last(either, user("Recommend a hike."), bot("The Gorge Trail is 6 km long.", alternatives=others))
    assert types(verdict) == {"inconsistent"}

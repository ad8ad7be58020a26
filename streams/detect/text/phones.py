"""Tells phone numbers from other runs of digits, by the numbering plans in libphonenumber."""

import re

# A number with no country code is tried in these countries. Their numbers start with 0, and amounts do not.
_REGIONS = ("FR", "GB", "JP", "CN", "IN", "DE", "AU", "NL")
_SHORTEST = 9  # digits, the 0 or the country code included
_MOST_TRIES = 3  # The groups at the end may be another number, as in "+44 20 7946 0958 24 hours a day".


def phone_at_start(candidate: str) -> tuple[str, str] | None:
    """The phone number that the text starts with, as written and as digits without its country code or first 0."""
    ends = [group.end() for group in re.finditer(r"\d+", candidate)][::-1][:_MOST_TRIES]
    texts = [candidate[:end] for end in ends if sum(map(str.isdigit, candidate[:end])) >= _SHORTEST]
    if not texts:
        return None
    import phonenumbers  # imported late, since most text has no candidate

    is_international = candidate.startswith("+")
    # After a country code, the right length is enough: a made-up number is still a phone number.
    for accepts in (phonenumbers.is_valid_number, phonenumbers.is_possible_number)[: 1 + is_international]:
        for text in texts:
            for region in (None,) if is_international else _REGIONS:
                try:
                    number = phonenumbers.parse(text, region)
                except phonenumbers.NumberParseException:
                    continue
                if accepts(number):
                    return text, str(number.national_number)
    return None

import random

import pytest

from doubtline.streams.detect.text.hours import DAYS, read_weeks
from doubtline.streams.detect.text.values import read_values


def readings(text):
    def hour(value):
        return value and value.readings[0][0]

    return [
        {DAYS[day][:3]: "shut" if each.is_shut else (hour(each.opens), hour(each.closes)) for day, each in week.items()}
        for week in read_weeks(text, read_values(text))
    ]


@pytest.mark.parametrize(
    ("text", "week"),
    [
        ("Sat-Mon 09:00-17:00", dict.fromkeys(["Sat", "Sun", "Mon"], (9, 17))),
        ("From 8 am to 2 pm on Mondays and Fridays", dict.fromkeys(["Mon", "Fri"], (8, 14))),
        ("Open until 9 pm on weekends, and closed on Monday", {"Sat": (None, 21), "Sun": (None, 21), "Mon": "shut"}),
        ("On Tuesday it opens at 7 am and closes at noon", {"Tue": (7, 12)}),
        ("Friday to Saturday 10 am to 4 pm, and 10 am to 1 pm on Saturday", {"Fri": (10, 16), "Sat": (10, 13)}),
        ("Sunday: closed", {"Sun": "shut"}),
        ("It is open on Thursday", {"Thu": (None, None)}),
    ],
)
def test_days_find_their_times(text, week):
    assert week in readings(text)


def test_a_sun_or_a_sat_is_no_day():
    assert not readings("She sat in the sun from 9 am to 5 pm.")


def test_any_written_week_reads_back():
    draw = random.Random(7)
    for _ in range(200):
        week = {day: (draw.randint(6, 11), draw.randint(13, 23)) for day in draw.sample(DAYS, draw.randint(1, 7))}
        form = draw.choice(["{day} {opens:02}:00-{closes}:00", "from {opens} am to {evening} pm on {day}s"])
        text = ", ".join(form.format(day=day, opens=a, closes=b, evening=b - 12) for day, (a, b) in week.items())
        assert {day[:3]: hours for day, hours in week.items()} in readings(text), text

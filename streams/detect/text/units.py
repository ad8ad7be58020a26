"""Units, currencies, months and numbers as English writes them. `lexicon.py` adds other languages."""

HOUR, DAY, YEAR = 3600, 86400, 31557600  # seconds

# dimension: {spellings: size in the dimension's base unit}. The first spelling is the unit's name in CLDR.
_UNITS: dict[str, dict[str, float]] = {
    "duration": {
        "millisecond ms": 0.001,
        "second sec s": 1,
        "minute min": 60,
        "hour h hr": HOUR,
        "day night 日": DAY,
        "week wk": 7 * DAY,
        "month mo ヶ月 ヵ月 カ月": YEAR / 12,
        "year yr": YEAR,
        "decade": 10 * YEAR,
        "century centuries": 100 * YEAR,
    },
    "length": {
        "nanometer nanometre nm": 1e-9,
        "millimeter millimetre mm": 0.001,
        "centimeter centimetre cm": 0.01,
        "meter metre m": 1,
        "kilometer kilometre km": 1000,
        "inch inches": 0.0254,
        "foot feet ft": 0.3048,
        "yard yd": 0.9144,
        "mile mi": 1609.344,
    },
    "mass": {
        "microgram mcg µg": 1e-6,
        "milligram mg": 0.001,
        "gram g": 1,
        "kilogram kilo kg 公斤": 1000,
        "tonne ton": 1e6,
        "ounce oz": 28.3495,
        "pound lb": 453.592,
    },
    "volume": {
        "milliliter millilitre ml": 0.001,
        "liter litre l": 1,
        "gallon gal": 3.78541,
        "cup": 0.24,
        "tablespoon tbsp": 0.015,
        "teaspoon tsp": 0.005,
    },
    "data": {"kilobyte kb": 1e3, "megabyte mb": 1e6, "gigabyte gb": 1e9, "terabyte tb": 1e12},
    "speed": {"kilometer-per-hour km/h kph kmh kmph": 1, "mph": 1.609344, "knot": 1.852, "m/s": 3.6},
    "frequency": {"hertz hz": 1, "kilohertz khz": 1e3, "megahertz mhz": 1e6, "gigahertz ghz": 1e9},
    "power": {"watt w": 1, "kilowatt kw": 1e3, "megawatt mw": 1e6},
    "energy": {"watt-hour wh": 1, "kilowatt-hour kwh": 1e3, "megawatt-hour mwh": 1e6},
    "percent": {"percent pct % ％ ٪ 百分之": 1},
    "celsius": {"celsius °c ℃": 1},
    "fahrenheit": {"fahrenheit °f ℉": 1},
    "$": {"$ usd dollar buck": 1, "cent ¢": 0.01},
    "€": {"€ eur euro": 1},
    "£": {"£ gbp": 1, "pence": 0.01},
    "¥": {"¥ ￥ jpy yen 元 円": 1},
    "₹": {"₹ inr rupee": 1},
}
UNITS = {
    spelling + plural: (dimension, size)
    for dimension, sizes in _UNITS.items()
    for spellings, size in sizes.items()
    for spelling in spellings.split()
    for plural in (("", "s") if len(spelling) > 1 and spelling.isalpha() else ("",))
}
CURRENCIES = frozenset("$€£¥₹")
UNIT_NAMES = [spellings.split()[0] for name, sizes in _UNITS.items() if name not in CURRENCIES for spellings in sizes]

SCALES = {"hundred": 1e2, "thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12, "万": 1e4, "亿": 1e8}
SCALES |= {"lakh": 1e5, "lakhs": 1e5, "crore": 1e7, "crores": 1e7}
SHORT_SCALES = {"k": 1e3, "m": 1e6, "mn": 1e6, "b": 1e9, "bn": 1e9}

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
SMALL_NUMBERS = {word: number for number, word in enumerate(_SMALL.split())}
TENS = {word: 20 + 10 * index for index, word in enumerate(_TENS.split())}

_MONTHS = "january february march april may june july august september october november december"
MONTHS = {name[:size]: number for number, name in enumerate(_MONTHS.split(), 1) for size in (3, None)} | {"sept": 9}

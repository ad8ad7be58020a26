"""Reads an equation that a claim writes out, such as "4 x $12 = $48", and works it out."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.compare import backs
from doubtline.streams.detect.text.units import HOUR
from doubtline.streams.detect.text.values import Kind, Value, with_ascii_digits

_VALUE = "\0"  # stands for each value of the claim
_OPERATOR = r"(?: ?[+×÷*/] ?| [-−–x] )"
_LABEL = "/[a-z]+| (?!x |dozen|squared|cubed)[a-z]+"  # as in "$12/month" or "4 seats"
_OPERAND = rf"\(*{_VALUE}(?:{_LABEL})?\)*"
_EQUATION = re.compile(rf"(?P<left>{_OPERAND}(?:{_OPERATOR}{_OPERAND})+) ?(?P<sign>[=≈]) ?{_VALUE}")
# With these beside it, the match is only a part of some formula.
_MORE_BEFORE = re.compile(
    rf"(?:[^\w\s:=,.;(\"“]|{_VALUE}(?: [a-z]+)?|\\[a-z]+|\b(?:[a-z]|of|mod|log|sin|cos|tan)) ?$|[\w.,]$"
)
_MORE_AFTER = re.compile(rf"[\w^!(]|(?: [a-z]+)? ?(?:[-−–+×÷*/:x·] ?[{_VALUE}(]|(?:and )?{_VALUE})")
_BY_A_FRACTION = re.compile(f"/ {_VALUE}/{_VALUE}")
_POWERS = 0, 2, -2, 3, -3, 6, 9
_SYMBOLS = str.maketrans("×x÷−–", "**/--")
_OPERATIONS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_ROUNDED_FACTOR = 0.015  # how far a product may be off if a factor has decimals, as in "0.33 x 900 = 300"


@dataclass(frozen=True, slots=True)
class Equation:
    stated: Value
    result: float  # of its left side
    is_right: bool


def equations(claim: Statement) -> Iterator[Equation]:
    """Those that can be read in one way only."""
    shape, rest = "", with_ascii_digits(claim.text)
    for value in claim.values if "=" in rest or "≈" in rest else ():
        before, found, rest = rest.partition(value.text)
        shape += before + _VALUE * bool(found)
    shape += rest
    for match in _EQUATION.finditer(shape) if shape.count(_VALUE) == len(claim.values) else ():
        *operands, stated = claim.values[shape.count(_VALUE, 0, match.start()) : shape.count(_VALUE, 0, match.end())]
        start = match.start() + max(0, match["left"].count("(") - match["left"].count(")"))  # It may stand in brackets.
        is_whole = not (_MORE_BEFORE.search(shape, 0, start) or _MORE_AFTER.match(shape, match.end()))
        formula = re.sub(_LABEL, "", shape[start : match.end("left")]).translate(_SYMBOLS)
        if is_whole and _is_plain(formula, operands, stated) and (result := _result(formula, operands)) is not None:
            may_be_rounded = any(each.step < 1 for each in operands) and bool(re.search("[*/]", formula))
            stated = replace(stated, rough=stated.rough or match["sign"] == "≈")
            yield Equation(stated, result, _fits(result, stated, _ROUNDED_FACTOR * may_be_rounded))


def _is_plain(formula: str, operands: Sequence[Value], stated: Value) -> bool:
    """Not if units must be converted, or if a percentage is added, as in "$80 + 10% = $88"."""
    values = [*operands, stated]
    units = {(each.dimension, each.size) for each in values if each.dimension}
    percentages = sum(each.dimension == "percent" for each in operands)
    adds_percentage = 0 < percentages < len(operands) and re.search("[+-]", formula)
    units |= {("duration", each.per or HOUR) for each in values if each.per or each.dimension == "speed"}
    is_converted = len(units) > len(dict(units))
    # "2 adults + 2 children = $120" gives a price, and is no sum.
    has_new_unit = (
        stated.dimension not in ("", "percent", *(each.dimension for each in operands)) and "*" not in formula
    )
    lost_sign = any(each.text[0] in "-−" and each.number > 0 for each in operands)  # as a sum of money does
    is_unclear = is_converted or adds_percentage or has_new_unit or lost_sign or _BY_A_FRACTION.search(formula)
    return all(each.kind == Kind.AMOUNT for each in values) and not is_unclear


def _result(formula: str, operands: Sequence[Value]) -> float | None:
    numbers = (each.number / 100 if each.dimension == "percent" else each.number for each in operands)
    with suppress(SyntaxError, ValueError, ArithmeticError):
        return _evaluated(ast.parse(formula.replace(_VALUE, "n"), mode="eval").body, numbers)
    return None


def _evaluated(node: ast.expr, numbers: Iterator[float]) -> float:
    if isinstance(node, ast.Name):
        return next(numbers)
    if not isinstance(node, ast.BinOp):
        raise ValueError("not arithmetic")
    return _OPERATIONS[type(node.op)](_evaluated(node.left, numbers), _evaluated(node.right, numbers))


def _fits(result: float, stated: Value, tolerance: float) -> bool:
    """The stated figure may be rounded either way, may drop its sign, and may be in percent, cents or thousands."""
    results = [abs(result) * 10.0**power for power in _POWERS]
    stated = replace(stated, number=abs(stated.number))
    return any(
        abs(each - stated.number) < max(stated.step, tolerance * each) or backs(Value(Kind.AMOUNT, "", each), stated)
        for each in results
        if each == results[0] or 2 * each > stated.step  # Scaled down far enough, anything would round to 0 or 1.
    )

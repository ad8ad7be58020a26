"""Accepts a user's file of rules only if it is Datalog: no scripts, no search, and no terms that grow."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache

import clingo
from clingo import ast
from clingo.ast import AST, ASTType

from doubtline.streams import limits
from doubtline.streams.detect.checks.tool_use.datalog import VIOLATION, RuleError, by_line, check_safety, shipped_text

Signature = tuple[str, int]
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|%[^\n]*')
_MAX_EXPANSIONS = 200  # Each semicolon multiplies a rule, before any step is counted.
_MAX_OPERATORS = 200  # in one rule; clingo's parser recurses on each
_DIRECTIVE = re.compile(r"#\s*(?:script|include)|\0")  # the parser itself would act on these
_NOT_DATALOG = {
    ASTType.Interval: "a range",
    ASTType.Aggregate: "a choice in braces",
    ASTType.TheoryAtom: "a theory atom",
}


@dataclass
class Program:
    text: str  # as clingo gets it
    lines: dict[Signature, int] = field(default_factory=dict)  # where each predicate is first read
    heads: dict[Signature, int] = field(default_factory=dict)  # where each predicate is first concluded
    # Each is a head, a predicate in its body, whether that is negated or counted, and the line.
    needs: set[tuple[Signature, Signature, bool, int]] = field(default_factory=set)


@lru_cache(maxsize=32)
def compile_rules(text: str) -> Program:
    """Refuses anything but safe, stratified Datalog, naming the line. Adds a step counter to each rule."""
    _refuse_unparsable(text)
    program = Program("")
    counted = [_with_step_counter(part, program) for part in _parse(text)[1:] if part.ast_type != ASTType.Comment]
    check_safety(text)
    program.text = "\n".join(map(str, counted))
    _refuse_unknown(program)
    _refuse_cycles(program)
    return program


def _refuse_unparsable(text: str) -> None:
    """Refuses text that would be unsafe even to parse."""
    if len(text) > limits.RULE_CHARACTERS:
        raise RuleError(f"it is over the limit of {limits.RULE_CHARACTERS:,} characters")
    if found := _DIRECTIVE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise RuleError(f"line {line}: {found.group()!r} is not allowed, even in a comment")
    code = _STRING_OR_COMMENT.sub("", text)
    for number, line_text in enumerate(code.split("\n"), 1):
        if not line_text.isascii():  # clingo's message would hold half a character, which its Python side cannot decode
            raise RuleError(f"line {number}: outside strings and comments only ASCII is allowed; is a quote curly?")
    if any(len(re.findall(r"[-+*/(|~^&?\\]", rule)) > _MAX_OPERATORS for rule in re.split(r"\.\s", code)):
        raise RuleError(f"a rule has over {_MAX_OPERATORS} brackets and operators; split it")


def _parse(text: str) -> list[AST]:
    statements: list[AST] = []
    messages: list[str] = []
    try:
        ast.parse_string(text, statements.append, logger=lambda _, message: messages.append(message))
    except RuntimeError as error:
        raise RuleError(by_line(messages or [str(error)])) from error
    return statements


def _nodes(node: AST) -> Iterator[AST]:
    yield node
    for key in node.child_keys:
        child = getattr(node, key)
        for part in [child] if isinstance(child, AST) else child or ():
            yield from _nodes(part)


def _atoms(node: AST) -> Iterator[AST]:
    for part in _nodes(node):
        if part.ast_type == ASTType.SymbolicAtom:
            yield from part.symbol.arguments if part.symbol.ast_type == ASTType.Pool else [part.symbol]


def _with_step_counter(rule: AST, program: Program) -> AST:
    line = rule.location.begin.line
    is_plain = (
        rule.ast_type == ASTType.Rule and rule.head.ast_type == ASTType.Literal and rule.head.sign == ast.Sign.NoSign
    )
    if not is_plain or rule.head.atom.ast_type != ASTType.SymbolicAtom:
        raise RuleError(f"line {line}: only facts, and rules with one plain head, are allowed")
    nodes, atoms = list(_nodes(rule)), list(_atoms(rule))
    for node in nodes:
        if node.ast_type in _NOT_DATALOG or (node.ast_type == ASTType.Function and node.external):
            raise RuleError(f"line {line}: {_NOT_DATALOG.get(node.ast_type, 'a call with @')} is not allowed")
    functions = [part for part in nodes if part.ast_type == ASTType.Function]
    if len(functions) > len(atoms) or any(part.ast_type != ASTType.Function for part in atoms):
        raise RuleError(f"line {line}: an argument must be a number, a string, a name or a variable")
    if math.prod(len(part.arguments) for part in nodes if part.ast_type == ASTType.Pool) > _MAX_EXPANSIONS:
        raise RuleError(f"line {line}: its semicolons make over {_MAX_EXPANSIONS} rules of it")
    heads = {(part.name, len(part.arguments)) for part in _atoms(rule.head)}
    program.heads = dict.fromkeys(heads, line) | program.heads
    for literal in rule.body:
        is_positive = literal.ast_type == ASTType.Literal and literal.atom.ast_type == ASTType.SymbolicAtom
        for atom in _atoms(literal):
            program.lines.setdefault(needed := (atom.name, len(atom.arguments)), line)
            program.needs |= {
                (head, needed, not is_positive or literal.sign != ast.Sign.NoSign, line) for head in heads
            }
    return _Counting(line).visit(rule)


class _Counting(ast.Transformer):
    """Puts `1 = @step(line, variables)` beside each atom that is looked up, and each comparison inside such a call."""

    def __init__(self, line: int) -> None:
        self._line = line

    def _call(self, name: str, at: ast.Location, terms: Sequence[AST]) -> AST:
        return ast.Function(at, name, [ast.SymbolicTerm(at, clingo.Number(self._line)), *terms], True)

    def _with_steps(self, literals: Iterable[AST]) -> Iterator[AST]:
        for literal in map(self.visit, literals):
            atom, at = literal.atom if literal.ast_type == ASTType.Literal else None, literal.location
            if (
                atom
                and atom.ast_type == ASTType.Comparison
                and atom.guards[0].comparison != ast.ComparisonOperator.Equal
            ):
                literal = literal.update(atom=atom.update(term=self._call("through", at, [atom.term])))
            yield literal
            if atom and atom.ast_type == ASTType.SymbolicAtom and literal.sign == ast.Sign.NoSign:
                names = [part for part in _nodes(atom) if part.ast_type == ASTType.Variable and part.name != "_"]
                guard = ast.Guard(ast.ComparisonOperator.Equal, self._call("step", at, names))
                yield ast.Literal(at, ast.Sign.NoSign, ast.Comparison(ast.SymbolicTerm(at, clingo.Number(1)), [guard]))

    def visit_Rule(self, rule: AST) -> AST:  # noqa: N802
        return rule.update(body=list(self._with_steps(rule.body)))

    def visit_BodyAggregateElement(self, element: AST) -> AST:  # noqa: N802
        return element.update(condition=list(self._with_steps(element.condition)))

    visit_ConditionalLiteral = visit_BodyAggregateElement  # noqa: N815


@lru_cache(maxsize=1)
def shipped_program() -> Program:
    program = Program(shipped_text())
    for part in _parse(shipped_text())[1:]:
        if part.ast_type != ASTType.Comment:
            _with_step_counter(part, program)
    return program


def vocabulary() -> str:
    return shipped_text().partition("\n\n")[0]


@lru_cache(maxsize=1)
def fact_signatures() -> frozenset[Signature]:
    listed = re.findall(r"(?m)^%   (\w+)(\(.*?\))?", vocabulary())
    return frozenset((name, terms.count(",") + bool(terms)) for name, terms in listed)


def _refuse_unknown(program: Program) -> None:
    """Refuses unknown predicates: a misspelt fact is never true, so its rule would silently never fire."""
    ours = (shipped_program().heads.keys() | fact_signatures()) - {VIOLATION}
    for (name, terms), line in program.heads.items():
        if (name, terms) in ours or (name == VIOLATION[0] and terms != VIOLATION[1]):
            cause = (
                "takes 5 arguments" if name == VIOLATION[0] else "belongs to the shipped rules; give yours another name"
            )
            raise RuleError(f"line {line}: {name} {cause}")
    known = {f"{name}/{terms}" for name, terms in (*ours, *program.heads, VIOLATION)}
    for (name, terms), line in program.lines.items():
        if f"{name}/{terms}" not in known:
            hint = "".join(
                f"; did you mean {close}?" for close in get_close_matches(f"{name}/{terms}", sorted(known), 1)
            )
            raise RuleError(f"line {line}: there is no fact {name}/{terms}{hint}")


def _refuse_cycles(program: Program) -> None:
    reaches: dict[Signature, set[Signature]] = {}
    for head, needed, *_ in program.needs | shipped_program().needs:
        reaches.setdefault(head, set()).add(needed)
    for head, needed, is_negated, line in sorted(program.needs, key=lambda need: need[3]):
        seen, waiting = set[Signature](), [needed] if is_negated else []
        while waiting:
            seen.add(current := waiting.pop())
            waiting += reaches.get(current, set()) - seen
        if head in seen:
            raise RuleError(f"line {line}: {head[0]} depends on itself through `not` or a count")

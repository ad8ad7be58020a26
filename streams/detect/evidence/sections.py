"""Separates the instructions, examples and question from the passages, in a part of a prompt that has no tags."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from doubtline.streams.detect.evidence import instructions
from doubtline.streams.detect.evidence.blocks import Block
from doubtline.streams.detect.evidence.lines import LONGEST_REQUEST, Line, is_field, read_line, read_lines
from doubtline.streams.detect.evidence.series import passages_in
from doubtline.streams.detect.text.segments import Span, sentences, trim
from doubtline.streams.detect.text.words import word_count

_SAMPLED_SENTENCES = 200  # read from a section to decide whether it is instructions
_END_CHARACTERS = 20_000  # at each end of a prompt, where its question may be
_LEAD_IN_CHARACTERS = 80  # A shorter block that ends in a colon only introduces the next one.
_LONGEST_INSTRUCTION = 500  # characters
_LINE_START_CHARACTERS = 10 * _LONGEST_INSTRUCTION  # searched for instructions; this bounds the time for each line
_SOURCE_LABEL_WORDS = 3  # at most, in a label such as "Search results"
_SHORTEST_PASSAGE = 12  # words after "Use this context:" on the same line
_SOME, _HALF, _MOST = 0.2, 0.5, 0.7  # shares of a section's sentences that tell the assistant what to do
# The share that must be clear instructions. It is higher for text marked as a passage, since manuals give orders too.
_IN_UNMARKED, _IN_MARKED = 0.25, 0.6


def has_labelled_request(text: str) -> bool:
    """A label such as "Question:" shows a retrieval template, so the rest of the prompt is its sources."""
    ends = text if len(text) < 2 * _END_CHARACTERS else f"{text[:_END_CHARACTERS]}\n{text[-_END_CHARACTERS:]}"
    lines = _without_examples(list(read_lines(ends, 0, len(ends))))
    return sum(instructions.labels_request(line.name) for line in lines) == 1


def frame_lines(text: str, start: int, end: int) -> Iterator[Span]:
    """The spans of the frame's lines, without horizontal rules, marked lines, and the question's label."""
    for line in read_lines(text, start, end):
        if not line.is_bare and not line.is_marked:
            yield line.body if instructions.labels_request(line.name) else line.start, line.end


def blocks_in_text(text: str, start: int, end: int, is_enclosed: bool, is_one_passage: bool) -> Iterator[Block]:
    """`is_enclosed`: the text is inside a tag, so it has no question. `is_one_passage`: the tag holds one passage."""
    lines = list(read_lines(text, start, end))
    if is_one_passage and lines:
        if not _is_conduct(text, lines, is_marked=True):
            yield Block(lines[0].start, lines[-1].end)
        return
    lines = lines if is_enclosed else _without_request(text, _without_examples(lines))
    fence = _fence(text, lines)
    for name, region in _regions(text, lines):
        for block in passages_in(text, region):
            is_fenced = fence[0] < block.start < fence[1]
            is_lead_in = text.endswith(":", 0, block.end) and block.end - block.start < _LEAD_IN_CHARACTERS
            if not is_lead_in:
                yield replace(block, is_named=instructions.labels_sources(name), is_fenced=is_fenced)


def _fence(text: str, lines: list[Line]) -> Span:
    """From the first line of quotation marks or backticks to the last."""
    marks = [line for line in lines if line.is_rule and line.is_bare and text[line.start] in "\"'`"]
    return (marks[0].start, marks[-1].end) if marks else (0, 0)


def _without_examples(lines: list[Line]) -> list[Line]:
    """Drops few-shot examples. If a prompt ends in an empty "Answer:", each earlier "Answer:" ends an example."""
    if len(lines) < 2 or not (lines[-1].name and lines[-1].is_bare):
        return lines
    filled = [index for index, line in enumerate(lines[:-1]) if line.name == lines[-1].name]
    rest = lines[filled[-1] + 1 + lines[filled[-1]].is_bare :] if filled else lines
    return rest if len(rest) > 2 else lines  # If only the question follows, the "examples" are a list of FAQs.


def _without_request(text: str, lines: list[Line]) -> list[Line]:
    """Turns the question into a rule line. The question has a unique label, or else is a short line at either end."""
    counts = Counter(line.name for line in lines)
    labelled = [i for i, line in enumerate(lines) if counts[line.name] == 1 and instructions.labels_request(line.name)]
    for index in labelled:
        for place in range(index, min(len(lines), index + 1 + lines[index].is_bare)):
            lines[place] = replace(lines[place], name="", shape="", is_rule=True)
    filled = [index for index, line in enumerate(lines) if not line.is_bare and not line.is_rule]
    content = [index for index in filled if not _is_all_instruction(text, lines[index])]
    for index in (content[-1], content[0]) if len(content) > 1 and not labelled else ():
        line, following = lines[index], lines[index + 1 : index + 2]
        if index == content[0]:
            is_apart = any(each.is_after_blank or each.name or each.shape or each.is_rule for each in following)
        else:
            is_apart = line.is_after_blank or bool(line.name) or (lines[index - 1].is_bare and not lines[index - 1].id)
        is_unfinished = text[line.end - 1] not in '.!。"”}]…' or (
            bool(line.name) and index == content[-1] < len(lines) - 1
        )
        is_passage_line = line.shape or (line.name and counts[line.name] > 1) or instructions.labels_sources(line.name)
        has_question_mark = text[line.end - 1] in "?？" and not line.shape
        if word_count(text[line.body : line.end]) <= LONGEST_REQUEST and (
            has_question_mark or (is_apart and is_unfinished and not is_passage_line)
        ):
            name = text[line.start : line.end] if text.endswith((":", "："), 0, line.end) else ""
            lines[index] = replace(line, name=name, is_rule=True)
            if has_question_mark:
                break
    return lines


def _is_all_instruction(text: str, line: Line) -> bool:
    return _after_instructions(text, line) >= line.end


def _after_instructions(text: str, line: Line) -> int:
    """The position after the line's opening instructions. A passage may follow a colon on the same line."""
    position, follows_instruction = line.body, False
    for start, end in sentences(text, line.body, min(line.end, line.body + _LINE_START_CHARACTERS)):
        colon = text.find(": ", start, end)
        is_lead_in = colon > 0 and instructions.points_at_sources(text[start:colon])
        if is_lead_in and word_count(text[colon : line.end]) > _SHORTEST_PASSAGE:
            return colon + 2
        sentence = text[start:end]
        if not (instructions.is_instruction(sentence) or (follows_instruction and instructions.is_directive(sentence))):
            break
        position, follows_instruction = end, True
    if position - line.body > line.end - position:  # a line that is mostly instructions is all instructions
        return line.end
    return position if instructions.points_at_sources(text[line.body : position]) else line.body


def _regions(text: str, lines: list[Line]) -> Iterator[tuple[str, list[Line]]]:
    """Runs of lines that are not instructions, each with the label above it."""
    name, region = "", list[Line]()
    for section in _sections(lines):
        head = section[0]
        label = "" if head.shape and not instructions.labels_instructions(head.name) else head.name
        is_source = instructions.labels_sources(label) and (head.is_rule or word_count(label) <= _SOURCE_LABEL_WORDS)
        is_inside = bool(region) and (instructions.labels_sources(name) or region[0].is_marked)
        is_instruction_label = instructions.labels_instructions(label) and not is_source and not head.is_rule
        lead, body = _without_instructions(text, section[1:] if head.is_rule else section)
        is_passage_heading = is_inside and not lead and not _is_conduct(text, body, _SOME)
        is_closing = (
            bool(region) and section[-1] is lines[-1] and head.is_bare and not head.id and _is_reminder(text, body)
        )
        if _is_conduct(text, body) or (is_instruction_label and not is_passage_heading) or is_closing:
            lead, body = "", []
        if region and not (body and body[0].start == section[head.is_rule].start):
            yield name, region
            name, region = "", []
        if not region:
            name = lead or label or (name if head.is_rule else "")
            if body and body[0].start == head.start and is_source and not is_field(text, head):
                body = body[1:] if head.is_bare else [replace(head, start=head.body, name=""), *body[1:]]
                body = [read_line(text, each.start, each.end, False) for each in body[:1]] + body[1:]
        elif head.is_rule:
            region.append(head)
        region += body
        if region and region[-1].end < section[-1].end:
            yield name, region
            name, region = "", []
    if region:
        yield name, region


def _sections(lines: list[Line]) -> Iterator[list[Line]]:
    section: list[Line] = []
    has_marker = False
    for line in lines:
        is_label = bool(line.name) and not line.shape and (line.is_bare or instructions.labels_sources(line.name))
        is_example = bool(line.name) and instructions.labels_instructions(line.name) and line.is_after_blank
        if section and (line.is_rule or is_label or is_example or (line.is_marked and not has_marker)):
            yield section
            section, has_marker = [], False
        section.append(line)
        has_marker |= line.is_marked
    if section:
        yield section


def _without_instructions(text: str, section: list[Line]) -> tuple[str, list[Line]]:
    """Returns the section's last opening instruction, and its lines without the instructions at either end."""
    first, lead = 0, ""
    for index, line in enumerate(section):
        if line.is_bare and not line.id:
            continue
        position = line.body if line.is_marked else _after_instructions(text, line)
        if position > line.body:
            is_pointer = instructions.points_at_sources(said := text[line.body : position]) or said.endswith(":")
            first, lead = index + 1, said[-_LONGEST_INSTRUCTION:] if is_pointer else "instructions"
        if position < line.end or (line.id and line.is_bare):
            if position > line.body:
                first, section = 0, [read_line(text, *trim(text, position, line.end), False), *section[index + 1 :]]
            break
    body = section[first:]
    while body and (body[-1].is_bare or (not body[-1].is_marked and _is_all_instruction(text, body[-1]))):
        if body[-1].is_bare and body[-1].id:
            break
        body.pop()
    return lead, body


def _first_sentences(text: str, lines: list[Line]) -> list[str]:
    spans = (span for line in lines for span in sentences(text, line.body, min(line.end, line.body + _END_CHARACTERS)))
    return [text[start:end] for start, end in islice(spans, _SAMPLED_SENTENCES)]


def _is_conduct(text: str, lines: list[Line], min_share: float = _HALF, is_marked: bool = False) -> bool:
    """Whether the lines mostly tell the assistant how to behave."""
    sampled = _first_sentences(text, lines)
    directives = [each for each in sampled if instructions.is_directive(each)]
    if not sampled or len(directives) < min_share * len(sampled):
        return False
    # A numbered list of short commands is a list of rules.
    if (
        len(sampled) <= 2 * len(lines)
        and len(lines) > 1
        and sum(map(instructions.is_command, sampled)) >= _MOST * len(sampled)
    ):
        return True
    needed = _IN_MARKED if is_marked or lines[0].is_marked else _IN_UNMARKED
    return sum(map(instructions.is_instruction, directives)) >= needed * len(sampled)


def _is_reminder(text: str, lines: list[Line]) -> bool:
    """Prompts often end with a few more commands, under a heading of their own."""
    sampled = _first_sentences(text, lines)
    return word_count(" ".join(sampled)) <= LONGEST_REQUEST and 2 * sum(map(instructions.is_directive, sampled)) >= len(
        sampled
    )

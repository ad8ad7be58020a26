import pytest

from helpers.logged import TIME, answers, faults, read, texts

TABLE = """conversation_id,time,role,content,context,model
7,2026-03-14 09:29:00,user,Où est-il?,,
8,2026-03-14 09:29:10,user,Price?,,
7,2026-03-14 09:30:00,assistant,"It’s ""here""
now.",It is there.,m
8,2026-03-14 09:30:00,assistant,€25.,[],m
"""
HEADER, BODY = TABLE.split("\n", 1)


def test_a_row_for_each_message(tmp_path):
    first, second = answers(read(tmp_path, TABLE))
    assert (first.conversation_id, first.turn, first.content, first.time) == ("7", 1, 'It’s "here"\nnow.', TIME)
    assert (first.model, first.context[0].text, second.context) == ("m", "It is there.", ())


SAVED = {
    "semicolons": TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "Excel's separator line": "sep=;\n" + TABLE.replace(",", ";"),
    "Windows": TABLE.replace("\n", "\r\n").encode("cp1252"),
    "Excel's Unicode text": TABLE.replace(",", "\t").encode("utf-16"),
    "a BOM": TABLE.encode("utf-8-sig"),
    "titles": f"[Chat export]\nModel,all\nResponse,any\n\n{TABLE}",
    "blank rows": f"{HEADER}\n\n,,,,,\n{BODY},,,,,\n   \n",
    "the header twice": f"{HEADER}\n{HEADER}\n{BODY}",
    "words": f"Conversation ID ,Time,ROLE,Content,Context,Model\n{BODY}",
    "roles": TABLE.replace("user", " Customer").replace("assistant", "BOT."),
    "spaces": TABLE.replace(",", ", "),
    "decimal ids": TABLE.replace("\n7,", "\n7.0,"),
    "a fence": f"```csv\n{TABLE}```",
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, way):
    assert answers(read(tmp_path, SAVED[way])) == answers(read(tmp_path, TABLE))


@pytest.mark.parametrize(
    "time",
    [
        "14/03/2026 09:30",
        "3/14/26 9:30 AM",
        "14.03.2026 09:30:00",
        "2026/03/14 09:30",
        "14 Mar 2026 09:30 UTC",
        "March 14, 2026 9:30am",
        "Sat Mar 14 2026 10:30:00 GMT+0100 (Central European Time)",
        "46095.395833333",
        "46095,395833333",
        "1773480600000",
    ],
)
def test_dates_in_other_spellings(tmp_path, time):
    assert answers(read(tmp_path, f'answer,time\nHi,"{time}"'))[0].time == TIME


def test_a_date_and_a_time_in_two_columns(tmp_path):
    assert answers(read(tmp_path, "date,time,answer\n14/03/2026,9:30,Hi"))[0].time == TIME


@pytest.mark.parametrize("time", ["March", "09:30", "14 Mar 2026 09:30 IST", "31/31/2026"])
def test_a_time_that_does_not_say_when_is_refused(tmp_path, time):
    assert repr(time) in faults(read(tmp_path, f"answer,time\nHi,{time}"))[0]


def test_day_or_month_first_is_settled_by_a_later_row_or_the_flag_and_never_guessed(tmp_path):
    table = "answer,time\nOne,04/03/2026 09:30\nTwo,05/03/2026 09:30\nThree,2026-03-14\n"
    records = read(tmp_path, table)
    [fault] = faults(records)
    assert (texts(records), "log:2: '04/03/2026 09:30'" in fault, "--dates" in fault) == (["Three"], True, True)
    for records in (read(tmp_path, table, dates="dmy"), read(tmp_path, f"{table}Four,14/03/2026")):
        assert answers(records)[0].time == TIME - 10 * 86400
    assert answers(read(tmp_path, f"{table}Four,03/14/2026"))[0].time == TIME + 20 * 86400


@pytest.mark.parametrize(
    ("cell", "passages"),
    [("", None), ("[]", []), ("A.", ["A."]), ('"[""A."", ""B.""]"', ["A.", "B."]), ("\"['A.', 'B.']\"", ["A.", "B."])],
)
def test_a_question_its_answer_and_its_context(tmp_path, cell, passages):
    [conversation] = read(tmp_path, f"user_input,response,retrieved_contexts,expect\nWhy?,42,{cell},Flag")
    question, answer = conversation.messages
    assert (question.content, answer.content, conversation.row["expect"]) == ("Why?", "42", "flag")
    assert (None if answer.context is None else [each.text for each in answer.context]) == passages


def test_newest_first_with_shared_times(tmp_path):
    rows = "assistant,D,2026-03-15\nuser,C,2026-03-15\nassistant,B,2026-03-14\nuser,A,2026-03-14\n"
    [conversation] = read(tmp_path, f"role,content,date\n{rows}")
    assert [each.content for each in conversation.messages] == list("ABCD")


@pytest.mark.parametrize(
    ("table", "cause", "columns"),
    [
        ("Frage;Antwort\nHi;Yes.", "'Frage', 'Antwort'", {"question": "frage", "answer": "Antwort"}),
        ("question,answer,response\nHi,No.,Yes.", "could each be the answer", {"answer": "response"}),
        ("id,ticket,role,text\n1,7,user,Hi\n2,7,bot,Yes.", "no two messages have the same id", {"id": "ticket"}),
        ("id,role,text\n1,user,Hi\n2,bot,Yes.", "--columns id= if", {"id": ""}),
    ],
)
def test_an_ambiguous_table_names_the_flag_that_settles_it(tmp_path, table, cause, columns):
    [fault] = read(tmp_path, table)
    assert (cause in fault.cause, "--columns" in fault.cause) == (True, True)
    [conversation] = read(tmp_path, table, columns=columns)
    assert [each.content for each in conversation.messages] == ["Hi", "Yes."]


def test_a_column_that_is_named_must_be_there_once(tmp_path):
    assert "no such column" in faults(read(tmp_path, "question,answer\nHi,Yes.", columns={"context": "docs"}))[0]
    assert "two columns are named" in faults(read(tmp_path, "answer,answer\nHi,Yes."))[0]


@pytest.mark.parametrize(
    ("row", "cause"), [('Hi,"Oops', "quoted cell"), ("Hi,Yes, it is", "3 cells"), ("Hi", "no cell for 'answer'")]
)
def test_a_bad_row_costs_no_other(tmp_path, row, cause):
    records = read(tmp_path, f'question,answer\nHi,One.\n{row}\nHi,Two.\nHi,"Three."\n')
    [fault] = faults(records)
    assert (texts(records), "log:3: " in fault, cause in fault) == (["One.", "Two.", "Three."], True, True)


def test_tsv_with_no_quoting(tmp_path):
    assert texts(read(tmp_path, 'question\tanswer\nHi\t"Yes", she said.\n')) == ['"Yes", she said.']


def test_quotes_that_would_have_every_row_read_to_the_end_stop_the_file(tmp_path):
    assert "damaged throughout" in faults(read(tmp_path, "question,answer\nHi,Yes.\n" + 'a","b\n' * 500))[-1]

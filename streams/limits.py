"""Every limit on input and state. Over a limit, a record is refused or the excess is reported as unchecked."""

RECORD_BYTES = 16 * 2**20
OUTPUT_BYTES = 900 * 2**10  # what a worker writes in one record, so that it fits a topic with Kafka's defaults
NESTING = 100
NAME_CHARACTERS = 256
LABEL_CHARACTERS = 8192
ANSWER_CHARACTERS = 100_000
CLAIMS = 400
CONTEXT_CHARACTERS = 1_000_000
SOURCES = 200
ALTERNATIVES = 20
CLAIM_VALUES = 600  # in all the claims of one answer that are checked
EVIDENCE_ITEMS = 20_000  # sentences, fields and values read for one answer; a megabyte of prose has half as many
EARLIER_ANSWER_CHARACTERS = 150_000  # of the most recent answers, which a new answer is compared with
COMPARISONS = 600_000  # the claims and their values, times the items that they are compared with
READ_BYTES = 2**20  # of the history in one request, the latest first
BRANCHES = 16  # of one conversation, not counting the latest branch
STATE_BYTES = 256 * 2**10
TURN_BYTES = 192 * 2**10
TURNS = 800
GUARDED_TURNS = 10_000  # in one request to the guard
RULE_CHARACTERS = 100_000
RULE_STEPS = 50_000  # look-ups and comparisons, for one file of rules and one answer
EMOTIONAL_EVENTS = 100
REVIEWED_ANSWERS = 100
ANSWERS_IN_FLIGHT = 32
RECENT_ANSWERS = 512  # that a worker remembers for each conversation, to detect repeats

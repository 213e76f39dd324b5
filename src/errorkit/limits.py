"""The bounds on what errorkit keeps. docs/guarantees.md says what happens past each, and which cuts leave no mark."""

KIB = 1024
MIB = 1024 * KIB

# One record
MESSAGE_CHARS = 32 * KIB
FRAMES = 200
CHAIN = 32
ERRORS = 128  # In all the chains and groups of one exception.
GROUP_DEPTH = 8
VALUES = 50  # Locals of a frame, keys of the context, notes of an exception.
VALUE_CHARS = 300  # One of those values, a source line or a line of output.
LOCALS_CHARS = 512 * KIB  # Of all the locals in one record.
STR_SECONDS = 2.0  # For all of the job's own __str__ and __repr__ methods together.

# Reading
JSON_BYTES = 64 * MIB
# Parsed, a value takes up to 30 times its room in the file. A report of JSON_BYTES has fewer than these.
JSON_CONTAINERS = 1_000_000
JSON_VALUES = 3_000_000
FOLDER_DEPTH = 32
LINE_BYTES = MIB  # A longer line is read in pieces.
STATEMENT_CHARS = 4 * KIB  # What is parsed of one line, once lost newlines are restored.
MESSAGE_LINES = 20  # Of a message in a log, after its first.
ENDING_LINES = 2000  # Of those that were read, in which a fatal message of no known form is looked for.
EXPANSION = 500  # Times its own size, that a compressed log may grow to...
EXPANSION_FLOOR = 256 * MIB  # ...unless it stays under this.
ARCHIVE_LINES = 100_000  # That are parsed of a compressed log, with one more...
ARCHIVE_BYTES_PER_LINE = 4  # ...for each so many bytes that it is stored in.
LOG_FAILURES = 45_000
LOG_BYTES = 12 * MIB  # Of the messages and frames that are kept from one log.
STREAMS = 20_000  # Writers whose last lines are remembered, besides those within a traceback.
LINE_SHAPES = 4096  # Lines, their digits aside, whose meaning is remembered.
LEARNED_PREFIXES = 64
TASKS = 1024  # Named in one line. Slurm prints a line for each node.
LOG_TASKS = 65_536  # Named in all the lines of one log.
WORKERS = 16  # Processes that triage reads with. Each holds one job at a time.

# Supervising
OUTPUT_BYTES = 8 * MIB
PROCESSES = 10_000  # Ended ones that are remembered, by the supervisor or by any Python parent.
EXITS = 100  # Calls to exit that one process catches, past which the hook notes none.
THREADS = 32  # Of one process, whose stacks are followed.
INSPECTED = 512  # Processes that one call inspects by their pids.
NODES_READ_BY_ALL = 64  # In a larger job, only the first node reads the others' evidence.

# One report
SUMMARY_CHARS = 400
OUTPUT_LINES = 10
GROUPS = 1000
ATTEMPTS = 20
TREE_ROWS = 200
TREE_DEPTH = 64
NOTES = 20


def cut(text: str, limit: int) -> str:
    """Return `text`, or as much of its start as fits in `limit` characters with a mark of the cut."""
    if len(text) <= limit:
        return text
    mark = f"... [cut from {len(text):,} characters]" if limit >= KIB else "..."
    return text[: max(0, limit - len(mark))] + mark


def cut_notes(notes: "list[str]") -> "list[str]":
    """Return each note once, and no more than NOTES of them before a mark of the cut."""
    kept = list(dict.fromkeys(notes))
    if len(kept) > NOTES:
        kept[NOTES:] = [f"{len(kept) - NOTES:,} more notes like these were cut."]
    return kept

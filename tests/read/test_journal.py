"""A journal takes events from one thread while another dumps its stack there, a few bytes at a time."""

import pytest

from errorkit.read.journal import read_journal
from support import write

DUMP = 'Current thread 0x01 (most recent call first):\n  File "/app/@scope/job.py", line 7 in load\n'
EVENT = "@reaped\tpid=12\tcode=-9\n"


@pytest.mark.parametrize("place", [0, 8, DUMP.index("File"), DUMP.index("/app"), len(DUMP) - 1, len(DUMP)])
def test_an_event_within_a_dump_spoils_neither(place):
    journal = read_journal(write("1.journal", DUMP[:place] + EVENT + DUMP[place:]))
    assert journal.events == [("reaped", {"pid": "12", "code": "-9"})]
    assert [frame[:3] for frame in journal.stack] == [("load", "/app/@scope/job.py", 7)]

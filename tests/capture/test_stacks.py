"""The samples that the hook writes, with this thread in the watcher's place."""

import json
import sys
import threading
import time
import types
from pathlib import Path

import pytest

from errorkit.capture import collectives, journal, stacks
from errorkit.read.journal import read_journal, read_samples
from support import python, wait_until


@pytest.fixture
def watched():
    gates = threading.Event(), threading.Event()

    def load():
        gates[0].wait()

    def work():
        load()
        gates[1].wait()

    thread, own = threading.Thread(target=work), journal.Journal("1-1.journal")
    thread.start()
    hook = stacks.Stacks("./1-1", thread.ident, thread.native_id, own)

    def look():
        hook.look()
        return read_samples(read_journal("1-1.stack"), {}, {}) if Path("1-1.stack").exists() else []

    yield look, gates[0].set, hook
    for gate in gates:
        gate.set()
    thread.join()
    own.discard()


def functions(sample):
    return [call.frame.function for call in sample.threads[0].calls if call.entered]


def test_a_long_standstill_is_kept_with_its_end(watched):
    look, go_on, hook = watched
    wait_until(lambda: any(each.time - (each.threads[0].asleep or each.time) > 3e9 for each in look()))
    released = time.time_ns()
    go_on()
    wait_until(lambda: "load" not in functions(look()[-1]))
    hook.close()
    kept = [each for each in read_samples(read_journal("1-1.stack"), {}, {}) if "load" in functions(each)][-1]
    assert released - 10**9 < kept.until < time.time_ns()


def test_a_request_is_answered_at_the_next_look(watched):
    look, _, _ = watched
    Path(stacks.REQUEST).write_text(".")
    (sample,) = look()
    assert all(call.arrived for call in sample.threads[0].calls)
    assert "MainThread" not in [each.name for each in sample.threads]  # The watcher leaves itself out.


def entry(number, group, retired, p2p=False):
    return {
        "collective_seq_id": number,
        "input_dtypes": ["Float"],
        "input_sizes": [[2, 3], [9]],
        "is_p2p": p2p,
        "process_group": [group, "undefined"],
        "profiling_name": "gloo:all_reduce",
        "retired": retired,
        "state": "scheduled",
    }


@pytest.mark.parametrize(("completed", "queued"), [("7", ["@collective\topen=True"]), ("8", [])])
def test_the_flight_recorder_gives_each_groups_first_open_collective_or_its_last(completed, queued, monkeypatch):
    entries = [
        entry(1, "0", True),
        entry(2, "0", False),
        entry(3, "0", False),
        entry(1, "1", True),
        entry(2, "1", True),
        entry(2, "1", False, True),
    ]
    status = {"last_completed_collective": completed, "last_enqueued_collective": "8", "last_started_collective": "-1"}
    gloo, nccl = (
        json.dumps(each, separators=",:").encode() for each in ({"entries": entries}, {"pg_status": {"0": status}})
    )
    module = types.SimpleNamespace(_dump_fr_trace_json=gloo.strip, _dump_nccl_trace_json={False: nccl}.get)
    monkeypatch.setitem(sys.modules, "torch._C._distributed_c10d", module)
    assert collectives.recorded().splitlines() == [
        "@collective\tgroup=0\tnumber=2\tname=all_reduce\telements=6\tdtype=Float\topen=True",
        "@collective\tgroup=1\tnumber=2\tname=all_reduce\telements=6\tdtype=Float",
        *queued,
    ]


def test_a_mock_of_the_flight_recorder_is_not_called(monkeypatch):
    module = types.SimpleNamespace(_dump_fr_trace_json=lambda: 1 / 0)
    monkeypatch.setitem(sys.modules, "torch._C._distributed_c10d", module)
    assert (collectives.recorded(), collectives.count()) == ("", None)


def test_a_forked_child_counts_only_the_collectives_of_its_own_groups():
    done = python(
        "import os, sys, types\n"
        "from errorkit.capture import collectives\n"
        "class Group(int):\n"
        "    __module__, _get_sequence_number_for_group = 'torch.distributed', int.__int__\n"
        "groups = {Group(10): '0'}\n"
        "sys.modules['torch.distributed.distributed_c10d'] = types.SimpleNamespace(_pg_names=groups)\n"
        "if not os.fork():\n"
        "    print(collectives.count())\n"
        "    groups[Group(3)] = '1'\n"
        "else:\n"
        "    os.wait()\n"
        "print(collectives.count())\n"
    )
    assert done.stdout.split() == ["None", "3", "10"]


def test_looking_for_the_rank_does_not_swallow_a_signal_handlers_exception(monkeypatch):
    class Alarm(Exception):
        pass

    def interrupted(module):
        raise Alarm

    monkeypatch.setattr(journal, "_loaded", interrupted)
    with pytest.raises(Alarm):
        journal.who()

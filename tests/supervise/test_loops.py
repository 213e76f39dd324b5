import ast

import pytest

from errorkit.supervise.evidence import _loops_at

KINDS = {
    "while not done.is_set():\n    time.sleep(1)": "waiting",
    "while True:\n    pass": "waiting",
    "while True:\n    if ready(): break\n    print('waiting'); sleep(1)": "waiting",
    "while True:\n    print('alive'); sleep(1)": "open",
    "while not stop:\n    steps += 1; sleep(1)": "open",
    "while error > 1:\n    error = refine(error)": "open",
    "while n < 9:\n    if good(): n += 1": "open",
    "while n < 9:\n    n += len(read())": "open",
    "while n < 9:\n    n += 1": "bounded",
    "while time.time() < end:\n    time.sleep(1)": "bounded",
    "while time.time() < end and not ready():\n    time.sleep(1)": "waiting",
    "while True:\n    solve(); comm.Barrier()": "bounded",
    "for step in steps:\n    print(step); time.sleep(1)": "bounded",
    "for step in steps:\n    if train(step): break": "bounded",
    "for _ in range(999):\n    if ready(): break\n    time.sleep(1)": "waiting",
    "for _ in range(999):\n    try: return connect()\n    except OSError: time.sleep(1)": "waiting",
    "for item in items:\n    try: send(item)\n    except OSError: time.sleep(1)": "bounded",
    "sum(\n    each for each in items)": "bounded",
}


@pytest.mark.parametrize(("source", "kind"), KINDS.items())
def test_kinds(source, kind):
    assert [each.kind for each in _loops_at(ast.parse(source), 2)] == [kind]


def test_the_innermost_comes_first_and_those_outside_the_function_do_not_count():
    source = "while True:\n  def f():\n    for a in b:\n      match a:\n        case 1:\n          while c:\n            pass"
    assert _loops_at(ast.parse(source), 7) == [("waiting", 6, 7), ("bounded", 3, 7)]

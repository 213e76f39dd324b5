"""node.json, against its one definition."""

import json
import shutil
from pathlib import Path
from typing import get_type_hints

import pytest

import errorkit
from errorkit.evidence import Loop
from errorkit.read.runs.node import Node, NodeRecord
from support import ROOT, write

RELEASED = ROOT / "tests/fixtures/format-1/run"


def known(value):
    if isinstance(value, dict):
        return {key: known(each) for key, each in value.items() if each is not None}
    return [known(each) for each in value] if isinstance(value, (list, tuple)) else value


def test_the_definition_has_all_that_supervisors_have_written():
    paths = list((ROOT / "tests").rglob("node.json"))
    assert len(paths) > 20
    for path in paths:
        assert known(Node(str(path.parent)).record) == known(json.loads(path.read_text())), path


def test_only_what_has_the_wrong_type_is_left_out():
    record = {
        "errorkit_node": 1,
        "host": 7,
        "exit_code": "1",
        "stop": {"kind": "boredom", "message": "x"},
        "processes": [3, {"pid": 4, "rank": [], "name": "a"}],
        "loops": {"a.py:3": [["open", 1, 5], ["odd", 1, 5], ["open", 1], 9], "a.py:4": 1},
    }
    write("node/node.json", json.dumps(record))
    node = Node("node")
    assert (node.host, node.exit_code, node.stop) == (None, 1, None)
    assert node.record["processes"] == [{"pid": 4, "name": "a"}]
    assert node.record["loops"] == {"a.py:3": [Loop("open", 1, 5)]}


@pytest.mark.parametrize("wrong", [1.5, "x", [[]], {"kind": {}, "limit": "x"}])
def test_no_key_of_the_wrong_type_hides_the_cause(wrong):
    expected = errorkit.explain(RELEASED).root_cause.summary
    (path,) = Path(shutil.copytree(RELEASED, "run")).glob("*/*/node.json")
    record = json.loads(path.read_text())
    for key in get_type_hints(NodeRecord).keys() - {"exit_code"}:  # With none, its heartbeat would be watched.
        path.write_text(json.dumps(record | {key: wrong}))
        assert errorkit.explain("run").root_cause.summary == expected, key

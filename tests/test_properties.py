import itertools
import json
from importlib import resources
from pathlib import Path

import jsonschema
from hypothesis import example, given, settings
from hypothesis import strategies as st

import errorkit
from errorkit.read.logs.catalogue import FORMATS
from errorkit.redact import printable, redact
from errorkit.render import render
from errorkit.render.text import joined, layout
from support import error_file, overlong, supervise_python, traceback_text

SCHEMAS = {
    name: jsonschema.Draft202012Validator(
        json.loads(resources.files("errorkit").joinpath(f"schemas/{name}.schema.json").read_text())
    )
    for name in ("report", "error-file")
}
TEXT = st.text(st.characters(exclude_categories=()), max_size=60)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
PIECES = [
    *traceback_text("KeyError: 1").splitlines(),
    "[rank1]: ",
    "step 1",
    "\n",
    "\r",
    *(each.example for each in FORMATS),
]


def check_every_renderer(report, edited=False):
    texts = {format: render(report, format, verbose=True) for format in ("text", "json", "markdown", "html")}
    if not edited:  # A report that someone has edited comes out as it went in.
        SCHEMAS["report"].validate(json.loads(texts["json"]))
    Path("saved.json").write_text(texts["json"], encoding="utf-8")
    assert errorkit.explain("saved.json") == report
    assert all(texts[format] == printable(texts[format]) for format in ("text", "markdown", "html"))
    lines = joined(layout(report, 80, False)).split("\n")
    assert (len(lines) <= 23, overlong(lines)) == (True, [])


def explain_or_refuse(name, data):
    Path(name).write_bytes(data)
    try:
        report = errorkit.explain(name)
    except ValueError as error:
        assert str(error).startswith(f"{name} is ")
    else:
        check_every_renderer(report, edited=data.startswith(b'{"schema"'))


@given(
    st.lists(
        st.tuples(st.sampled_from([ValueError, OSError, KeyError, type("Odd", (Exception,), {})]), TEXT),
        min_size=1,
        max_size=5,
    )
)
def test_any_exception_survives_writing_and_reading(error_path, links):
    errors = [kind(text) for kind, text in links]
    for older, newer in itertools.pairwise(errors):
        newer.__cause__ = older
    errorkit.ErrorHandler().record_exception(errors[-1])
    SCHEMAS["error-file"].validate(json.loads(error_path.read_text()))
    report = errorkit.explain(error_path)
    expected = [
        (type(each).__name__, redact(str(each)).encode("utf-8", "backslashreplace").decode()) for each in errors
    ]
    assert [(each.type.rpartition(".")[2], each.message) for each in report.root_cause.chain] == expected
    check_every_renderer(report)


@given(st.binary(), st.sampled_from(["job.log", "error.json"]))
def test_any_bytes_give_a_report_or_a_clean_error(data, name):
    explain_or_refuse(name, data)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | TEXT, max_size=12), st.sampled_from(["\n", " ", ""]))
@example(["[rank1]: ", "errorkit: root cause: \x1b"], "")
def test_any_jumble_of_known_lines_does_too(pieces, between):
    explain_or_refuse("job.log", between.join(pieces).encode("utf-8", "replace"))


@settings(max_examples=300)
@given(st.data())
def test_any_value_anywhere_in_an_error_file_or_a_report_does_too(data):
    file = error_file(
        "error.json",
        "KeyError: 1",
        rank=1,
        host="a",
        pid=2,
        path=["a"],
        context={"b": 1},
        env={},
        kind="exception",
        signal=None,
        world_size=2,
        run="r",
        attempt=0,
    )
    document = place = json.loads(
        data.draw(st.sampled_from([Path(file).read_text(), render(errorkit.explain(file), "json")]))
    )
    while True:
        key = data.draw(st.sampled_from(sorted(place) if isinstance(place, dict) else range(len(place))))
        if not (isinstance(place[key], (dict, list)) and place[key] and data.draw(st.integers(0, 5))):
            break
        place = place[key]
    place[key] = data.draw(JSON)
    explain_or_refuse("changed.json", json.dumps(document).encode())


def test_what_a_supervised_job_leaves_follows_the_schemas():
    done = supervise_python(
        "import errorkit\nerrorkit.set_context(a=1)\nerrorkit.record(lambda n: 1 / n)(0)",
        flags=["-n", "1", "--locals", "--dir", "kept"],
    )
    SCHEMAS["report"].validate(done.report)
    records = [path for path in Path("kept").rglob("*.json") if path.name != "node.json"]
    assert [list(SCHEMAS["error-file"].iter_errors(json.loads(path.read_text()))) for path in records] == [[], []]

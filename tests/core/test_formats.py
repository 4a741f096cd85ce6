"""`format-1/` was written by the first release. Every later one must open it, so never rewrite it."""

import json
import random
from pathlib import Path

import jsonschema
import pytest

from skilltrial_core import render, schemas
from skilltrial_core.analysis import leaderboard
from skilltrial_core.analysis.analyse import analyse
from skilltrial_core.records import codec, history
from skilltrial_core.records.bundle import Bundle
from skilltrial_core.records.results import BatchResults, Results
from support.bundles import bundle, judged_case

STORED = Path(__file__).parent / "format-1"
PUBLISHED = Path(__file__).parents[2] / "docs" / "schemas"
TEXT = (STORED / "example.bundle.json").read_text(encoding="utf-8")


def test_files_of_format_1_still_open_and_give_the_same_verdicts():
    stored = codec.loads((STORED / "example.results.json").read_bytes(), Results)
    old = codec.loads(TEXT, Bundle)
    fresh = analyse(old)
    assert (fresh.verdicts, fresh.arms) == (stored.verdicts, stored.arms)
    assert fresh.verdicts == {"efficacy": "pass", "regression": "fail"}
    assert "answer 1 of previous" in render.report(old, fresh)
    assert 'href="example.html"' in render.leaderboard(leaderboard.build([stored]))
    entries = history.parse((STORED / "example.history.jsonl").read_text(encoding="utf-8"))
    assert [entry.regression for entry in entries] == ["n/a", "fail"]


def test_the_published_schemas_are_current():
    parts = set()  # The schemas share many definitions, and each is checked only once.
    for name, text in schemas.published().items():
        message = "run: python -m skilltrial_core.schemas docs/schemas"
        assert (PUBLISHED / name).read_text(encoding="utf-8") == text, message
        schema = json.loads(text)
        definitions = schema.pop("$defs", {})
        parts.update(map(json.dumps, (schema, *definitions.values())))
    for part in parts:
        jsonschema.Draft202012Validator.check_schema(json.loads(part))


def test_real_documents_meet_their_schemas_and_survive_a_round_trip():
    one = codec.loads(TEXT, Bundle)
    results = analyse(one)
    documents = {
        "bundle": one,
        "results": results,
        "batch": BatchResults(skills=(results,)),
        "history": history.make_entry(results),
        "leaderboard": leaderboard.build([results], [leaderboard.UnrunSkill("a", "a", "a", "why")]),
    }
    for name, document in documents.items():
        validator = jsonschema.Draft202012Validator(
            json.loads((PUBLISHED / f"{name}.schema.json").read_bytes())
        )
        text = codec.dumps(document)
        validator.validate(json.loads(text))
        assert not validator.is_valid({"format": 1})
        assert codec.loads(text, type(document)) == document


def test_a_file_as_people_save_it_reads_like_a_clean_one():
    clean = codec.loads(TEXT, Bundle)
    saved = "\ufeff" + TEXT.replace("\n", "\r\n").replace('"skill":', '"later": [{}], "skill":')
    saved = saved.replace('"format": 1', '"format": 1.0')
    for form in (saved, saved.encode(), TEXT.encode("utf-16")):
        assert codec.loads(form, Bundle) == clean


def test_any_text_survives_a_round_trip():
    one = bundle(judged_case("é 日本 \u2028 \ud800 \x00 \\"))
    assert codec.loads(codec.dumps(one).encode(), Bundle) == one


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "format 2.*upgrade skilltrial"),
        ('"format": 1,', "", "no `format` number"),
        ('"skill":', '"other":', "^skill: missing"),
        (
            '"input": 100',
            '"input": -1',
            r"^cases\[0\].trials\[0\].run.usage.tokens.input: expected at least 0",
        ),
        ('"input": 100', '"input": 1.5', "a whole number"),
        ('"input": 100', '"input": ' + "9" * 400, "too large"),
        ("0.03", "NaN", "a finite number"),
        ('"reused": false', '"reused": "no"', "true or false"),
        ('"finished"', '"done"', "one of 'finished'"),
        ('"grants": []', '"grants": "root"', "expected a list"),
        ('"number": 2', '"number": 1', "trial 1 of 'new' appears 2 times"),
        ('"number": 2', '"number": 9', "trial 9, but 5 were planned"),
        ('"subject": "new"', '"subject": "ghost"', "names the arm 'ghost'"),
        ('"baseline": "none"', '"baseline": "new"', "with itself"),
        ('"grants": []', '"grants": ' + "[" * 100_000, "nested too deeply"),
        ("{", "", "not JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_bundle_is_refused_with_the_place_and_the_cause(old, new, message):
    with pytest.raises(codec.FormatError, match=message):
        codec.loads(TEXT.replace(old, new, 1), Bundle)


def mutate(rng, data):
    values = [
        None,
        -1,
        0,
        7,
        2**53,
        1e-320,
        True,
        "",
        "new",
        "none",
        "error",
        "0001-01-01T00:00+05:00",
        [],
        {},
    ]
    while True:
        key = rng.choice(list(data) if isinstance(data, dict) else range(len(data)))
        if data[key] and isinstance(data[key], dict | list) and rng.random() < 0.85:
            data = data[key]
        elif rng.random() < 0.3:
            del data[key]
            return
        else:
            data[key] = rng.choice(values)
            return


def test_a_mutated_bundle_is_refused_or_rendered_and_never_crashes(rounds=150):
    rng, rendered = random.Random(4), 0
    for _ in range(rounds):
        data = json.loads(TEXT)
        mutate(rng, data)
        try:
            one = codec.from_data(data, Bundle)
        except codec.FormatError:
            continue
        results = codec.loads(codec.dumps(analyse(one)), Results)
        assert all([render.report(one, results), render.markdown([results]), render.junit([results])])
        rendered += 1
    assert 0 < rendered < rounds

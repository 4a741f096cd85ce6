"""What the terminal shows for a result of `improve`."""

import json
from pathlib import Path

from skilltrial.console.improvement import show_improvement
from support.improvements import FIXED, ScriptedSource, result_of

PAGE = Path("greet.improve.html")


def test_a_gain_ends_with_the_command_that_applies_the_patch(capsys):
    result = result_of(ScriptedSource({1: FIXED}), patch="my reports/greet.patch")
    assert show_improvement(result, PAGE, as_json=False) == 0
    assert "    git apply 'my reports/greet.patch'\n" in capsys.readouterr().out


def test_json_has_no_transcripts_and_the_answer_goes_to_stderr(capsys):
    result = result_of(ScriptedSource(current={"a": "F", "b": "F"}))
    assert result.examples
    assert show_improvement(result, PAGE, as_json=True) == 3
    out, err = capsys.readouterr()
    assert (json.loads(out)["finding"], json.loads(out)["examples"]) == ("no-signal", [])
    assert "too few cases" in err
    assert "skilltrial init" in err

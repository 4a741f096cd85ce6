import subprocess

import pytest

from skilltrial.engine.grading import strict


@pytest.mark.parametrize(
    ("assertion", "holds"),
    [
        ("false\ntrue", False),
        ("! true\ntrue", False),
        ("# it's so\n! grep -q a <<< a  # why\ntrue", False),
        ("! echo a |\n  grep -q b\n! false", True),
        ("! echo a \\\n  b > /dev/null", False),
        ("! { false\n}", True),
        ("! grep -q 'x\ny' <<< z", True),
        ("text='a\n! b\nc'\n[ $(wc -l <<< \"$text\") = 3 ]", True),
        ("wc -l <<END | grep -qw 1\n! b\nEND", True),
        ("if ! true; then false; fi", True),
    ],
)
def test_a_negated_line_must_hold_too_and_other_shell_keeps_its_meaning(assertion, holds):
    assert (subprocess.run(["bash", "-ec", strict(assertion)], check=False).returncode == 0) is holds

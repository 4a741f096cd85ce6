"""What a skill needs is read from its files, and what a case will lack is seen beforehand."""

import pytest

from skilltrial.authoring.recipe import dockerfile
from skilltrial.case import Case, Grading, Script, Task
from skilltrial.engine import preflight
from skilltrial.sources.requirements.scan import find_requirements
from skilltrial.tree import Tree
from support.in_process import cli_in_process
from support.repos import Repo, skill_md

BODY = """Install with `pip install "markitdown[pptx]" Pillow`, or `brew install poppler`.
Never `pip install <name>`.
```bash
cat <<END | qpdf --check "$(basename a)" # wget is not used
ffmpeg is only text here
END
sudo apt-get install -y sox \\
    pandoc && npm install -g docx@9 && pip install -r more.txt
helper() { team-tool "a; rg b"; }
helper
```
```python
import cv2, os
from yourapp import models
```
"""
FILES = {
    "SKILL.md": BODY,
    "README.md": "`pip install for-people`",
    "requirements.txt": "numpy>=1.2 # fast\npywin32; sys_platform == 'win32'\nx; rm -rf /\n$(reboot)\n",
    "scripts/go.py": "import yaml as y, shared\nfrom PIL import Image\nimport inhouse\n"
    "run(['soffice', '-v'])\n",
    "scripts/shared.py": '# /// script\n# dependencies = ["httpx < 1"]\n# ///\nimport pdf2image\n',
}


def installed(source):
    runs = source.replace("\\\n", "").split("\nRUN ")[1:]
    return [run.split("\n")[0].split("&& rm")[0].rpartition(" --")[2].split()[1:] for run in runs]


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_the_dockerfile_holds_what_the_skill_imports_runs_and_says_to_install(saved):
    needs = find_requirements(Tree.of({name: saved(text) for name, text in FILES.items()}))
    source = dockerfile(needs)
    assert installed(source) == [
        ["libreoffice", "npm", "pandoc", "poppler-utils", "qpdf", "sox"],
        [
            *("'httpx<1'", "'markitdown[pptx]'", "'numpy>=1.2'", "opencv-python-headless"),
            *("pdf2image", "Pillow", "pyyaml", "x"),
        ],
        ["docx@9"],
    ]
    assert source.endswith("from which package: inhouse\n")  # named, and not guessed at
    assert set(needs.programs) == {"cat", "qpdf", "npm", "pip", "team-tool", "soffice", "pdftoppm"}


@pytest.mark.parametrize(
    ("files", "packages"),
    [
        (
            {"SKILL.md": "```sh\nif [ -f package.json ]; then npm install; fi\ncargo build\ngo test\n```"},
            None,
        ),
        ({"find-polluter.sh": 'npm test "$1" && make check'}, None),
        ({"SKILL.md": "Add it to the project with `npm install zod`."}, None),
        ({"SKILL.md": "```sh\nmake\n```", "templates/Makefile": ""}, None),
        ({"SKILL.md": "```sh\nnpm test\n```", "draw.js": "require('fs')"}, [["nodejs"]]),
        ({"SKILL.md": "```sh\ncargo run\n```", "tool/Cargo.toml": ""}, [["cargo"]]),
        ({"SKILL.md": "`npm i zod@3 left-pad`", "a.js": "require('zod')"}, [["nodejs", "npm"], ["zod@3"]]),
        ({"setup.sh": "npm install zod"}, [["npm"], ["zod"]]),
    ],
)
def test_the_dockerfile_leaves_out_what_only_the_users_project_needs(files, packages):
    source = dockerfile(find_requirements(Tree.of(files)))
    assert (source and installed(source)) == packages


def test_a_build_tool_that_is_left_out_is_named_in_a_comment():
    source = dockerfile(find_requirements(Tree.of({"a.sh": "npm test; pandoc a.md"})))
    assert source.endswith("Add any that a case needs: npm\n")


def test_init_writes_the_dockerfile_once_and_only_where_one_is_needed(tmp_path):
    repo = Repo(tmp_path).write({"skills/a/SKILL.md": skill_md("a", "```sh\ngit log | jq .\n```")})
    repo.write({"skills/b/SKILL.md": skill_md("b", "Run `pip install six`.")})
    assert cli_in_process(repo, "init", "a").stdout.split() == ["tests/skills/a/starter/case.md"]
    assert cli_in_process(repo, "init", "b", "--dockerfile").stdout.split() == ["tests/skills/b/Dockerfile"]
    cli_in_process(repo.write({"tests/skills/b/Dockerfile": "FROM mine\n"}), "init", "b")
    assert (tmp_path / "tests/skills/b/Dockerfile").read_text() == "FROM mine\n"
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12\n"
    repo.write({"tests/skills/a/starter/fixture/d.xlsx": pointer})
    checked = cli_in_process(repo, "check", "--no-containers")
    assert checked.stdout.count("is still the starter case that `init` wrote") == 2
    assert checked.returncode == 1 and "d.xlsx in the fixture is a Git LFS pointer" in checked.stdout


@pytest.mark.parametrize(
    ("verifier", "port"),
    [
        ("curl -s localhost:8080/health && echo ok 2>&1", "8080"),
        ("s.connect(('127.0.0.1', 5000))", "5000"),
        ("requests.get('http://localhost/')", "80"),
        ("python3 app.py &\ncurl localhost:8080", None),
        ("subprocess.Popen(app)\nrequests.get('http://localhost:80')", None),
        ("grep -q localhost:8080 config.yaml", None),
    ],
)
def test_a_check_that_needs_the_agents_server_is_seen(verifier, port):
    script = Script(Tree.of({"verify.sh": verifier}), "verify.sh")
    assert preflight.unserved_port(Case("a", "a", Task(("Go.",)), Grading(verifier=script))) == port
    assert not preflight.unserved_port(Case("a", "a", Task(("Go.",), setup=script), Grading(verifier=script)))

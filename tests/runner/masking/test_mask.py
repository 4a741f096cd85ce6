"""What a mask finds and what it leaves alone, in text, files and records."""

import base64
import gzip
import html
import io
import json
import lzma
import random
import string
import zipfile
import zlib
from urllib.parse import quote, quote_plus

import pytest

from skilltrial import limits, transcripts
from skilltrial.agents.process import short_error
from skilltrial.case import SubjectFiles
from skilltrial.masking import SECRET_FILE_NOTE, SecretMask, is_secret_file
from skilltrial.masking.records import mask_record
from skilltrial.sources.subjects import pieces, versions
from skilltrial.tree import Entry, Tree
from skilltrial_core.records.bundle import Change, ChangeKind, Ending, FileView, Picture, Run, Step, StepKind

SECRET = 'made/up+Kéy "4f9a1c77"&e2=='
TOKEN = "made-up-token-4f9a1c77e2"
MASK = SecretMask.of_variables([("KEY", SECRET), ("TOKEN", TOKEN)])


@pytest.mark.parametrize(
    "encode",
    [
        str,
        quote,
        quote_plus,
        html.escape,
        lambda text: quote(text, safe=""),
        lambda text: text.encode().hex(),
        lambda text: json.dumps(text)[1:-1],
        lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
        lambda text: json.dumps(text)[1:-1].replace("&", "\\u0026"),
        lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    ],
)
def test_a_value_is_masked_in_each_encoding(encode):
    assert MASK.text(f"Before {encode(SECRET)} after.") == "Before [masked KEY] after."


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
def test_a_value_is_masked_in_base64_wherever_it_starts_and_wraps(encode):
    for length in range(80):
        data = b"u" * length + SECRET.encode() + b"tail"
        shown = MASK.text(f"Basic {encode(data).decode()}")
        own = encode(data).decode().replace("\n", "")[length * 4 // 3 + 2 :][:30]
        assert "[masked KEY]" in shown
        assert not any(own[at : at + 6] in shown for at in range(25))


@pytest.mark.parametrize(
    "cut",
    [lambda text: limits.truncate(text, 400), short_error, lambda t: json.dumps(limits.truncate(t, 400))],
)
def test_a_cut_leaves_no_more_than_three_characters_of_a_value(cut):
    chance = random.Random(1)
    for _ in range(300):
        value = "".join(chance.choices(string.ascii_uppercase, k=chance.randrange(8, 300)))
        text = "-" * chance.randrange(210) + value + "-" * chance.randrange(300) + value
        shown = SecretMask.of([("n", value)]).text(cut(text + "-" * chance.randrange(210)))
        assert not any(value[at : at + 4] in shown for at in range(len(value) - 3))


@pytest.mark.parametrize("mark", ["\n\n... [90 characters truncated] ...\n\n", "…90 tokens truncated…"])
def test_an_agents_own_cut_leaves_no_part_of_a_value(mark):
    assert MASK.text(f"a {TOKEN[:9]}{mark}{TOKEN[-5:]} b") == f"a [masked TOKEN]{mark}[masked TOKEN] b"


def test_a_short_value_and_a_part_of_a_value_are_left_alone():
    text = "staging is made-up, and 4f9a1c77e2 is a commit"
    assert SecretMask.of_variables([("ENV", "staging"), ("TOKEN", TOKEN)]).text(text) == text


def test_overlapping_values_leave_nothing_of_each_other():
    assert (
        SecretMask.of([("A", "abcdefgh12"), ("B", "efgh123456")]).text("<abcdefgh123456>") == "<[masked A]>"
    )


def test_the_lines_of_a_value_and_the_password_in_a_url_are_masked_alone():
    mask = SecretMask.of_variables(
        [("PEM", "first-line\nsecond-line\n"), ("DB", "postgres://app:hunter2222@db/x")]
    )
    assert mask.text("+first-line\n+second-line\nhunter2222") == "+[masked PEM]\n+[masked PEM]\n[masked DB]"


def test_a_mask_never_shows_its_values():
    assert TOKEN not in repr(MASK)


def test_of_a_secret_file_the_secrets_are_masked_and_the_ordinary_settings_are_not():
    env = (
        f"DB_HOST=localhost\nPOSTGRES_PASSWORD=postgres\nexport API_TOKEN='{TOKEN}'\nURL=a://b:hunter2222@c\n"
    )
    key = f"-----BEGIN PRIVATE KEY-----\n{'Qk' * 32}\n-----END PRIVATE KEY-----\n"
    files = {
        ".env": env,
        "a/id_rsa": key,
        ".netrc": "login me password sw0rdfish",
        "a.py": "KEY='0123456789'",
    }
    mask = SecretMask.of_files([Tree.of(files)])
    assert mask.text(f"$ cat .env\n{env}") == "$ cat .env\n[masked .env]\n"
    assert mask.text(f"{TOKEN} hunter2222 sw0rdfish {'Qk' * 32}") == (
        "[masked API_TOKEN] [masked URL] [masked password] [masked id_rsa]"
    )
    assert mask.text("postgres on localhost, 0123456789") == "postgres on localhost, 0123456789"


def test_of_a_cases_settings_only_those_named_like_secrets_are_masked():
    mask = SecretMask.of_settings(
        [("API_KEY", TOKEN), ("REGION", "eu-central-1"), ("KEY_FILE", "/etc/app/1.pem")]
    )
    assert mask.text(f"{TOKEN} eu-central-1 /etc/app/1.pem") == "[masked API_KEY] eu-central-1 /etc/app/1.pem"


@pytest.mark.parametrize(
    ("paths", "secret"),
    [
        (".env a/.ENV.local prod.env .envrc id_rsa tls.key .aws/config .npmrc a/credentials.json", True),
        (
            ".env.example .env.local.sample env.py secrets.py id_rsa.pub keys.md .environment/a secrets/a.md",
            False,
        ),
        (".venv/lib/site-packages/certifi/cacert.pem node_modules/a/.npmrc", False),
    ],
)
def test_a_secret_file_is_known_by_its_name(paths, secret):
    assert {is_secret_file(path) for path in paths.split()} == {secret}


def zipped(**files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_text_files_names_and_links_are_masked():
    tree = Tree(
        [Entry(f"{TOKEN}.log", f"got {TOKEN}".encode(), True), Entry("link", link=TOKEN), Entry(".env")]
    )
    assert MASK.tree(tree) == Tree(
        [Entry("[masked TOKEN].log", b"got [masked TOKEN]", True), Entry("link", link="[masked TOKEN]")]
    )


def test_a_document_is_masked_inside_and_still_opens():
    [entry] = MASK.tree(Tree.of({"a.docx": zipped(text=f"<t>{TOKEN}</t>" * 9, other=b"\0\1")})).entries
    with zipfile.ZipFile(io.BytesIO(entry.data)) as archive:
        assert (archive.read("text"), archive.read("other")) == (b"<t>[masked TOKEN]</t>" * 9, b"\0\1")


@pytest.mark.parametrize(
    "pack",
    [
        lambda data: b"\0" + data,
        lambda data: data.decode().encode("utf-16"),
        zlib.compress,
        gzip.compress,
        lzma.compress,
        lambda data: b"%PDF-1.7\nx\x9cjunk stream\n" + zlib.compress(data) + b"\nendstream",
        lambda data: zipped(inner=gzip.compress(data)),
    ],
)
def test_another_binary_file_is_left_out_only_if_it_holds_a_value(pack):
    clean = Tree.of({"clean": pack(b"plain words " * 20)})
    assert MASK.tree(clean | Tree.of({"leaky": pack(f"plain {TOKEN} ".encode() * 20)})) == clean


def test_an_archive_that_cannot_be_searched_is_left_out():
    assert not MASK.tree(Tree.of({"a.zip": zipped(text="plain")[:-10]}))


def test_a_record_loses_its_secrets_and_keeps_its_ids():
    def run(text, env):
        steps = (
            Step(StepKind.TOOL_CALL, json.dumps({"command": text}), "Bash", "1"),
            Step(StepKind.TOOL_CALL, '{"path": "/workspace/.env"}', "Read", "2"),
            Step(StepKind.TOOL_RESULT, text, call="1"),
            Step(StepKind.TOOL_RESULT, env, call="2"),
        )
        changes = Change(text, ChangeKind.ADDED, text), Change("a/.env", ChangeKind.ADDED, env)
        return Run(TOKEN, "", Ending.ERROR, text, text, steps, changes)

    assert mask_record(run(TOKEN, "A=b"), MASK) == run("[masked TOKEN]", SECRET_FILE_NOTE)


def test_what_is_written_to_a_secret_file_is_not_kept_even_with_no_known_secret():
    write = Step(StepKind.TOOL_CALL, json.dumps({"file_path": ".env", "content": "A=b"}), "Write")
    assert mask_record((write,), SecretMask())[0].text == '{"path": ".env"}'


def test_the_agents_own_events_about_a_secret_file_are_dropped():
    about, other = (transcripts.raw_event({"tool_use_id": call, "content": "A=b"}) for call in ("t1", "t12"))
    read = Step(StepKind.TOOL_CALL, '{"path": ".env"}', "Read", "t1")
    assert mask_record((about, read, other), SecretMask()) == (read, other)


def test_a_skills_diff_and_hunks_name_a_secret_file_and_do_not_show_it():
    old = Tree.of({"SKILL.md": "Call it.\n", ".env": "A=old\nB=same\nC=old\n"})
    new = Tree.of({"SKILL.md": f"Call it with {TOKEN}.\n", ".env": f"A=new\nB=same\nTOKEN={TOKEN}\n"})
    secret, other = pieces.split_into_hunks(old, new)
    assert secret.text == f"--- a/.env\n+++ b/.env\n{SECRET_FILE_NOTE}\n"
    assert "+Call it with [masked TOKEN].\n" in other.text
    assert pieces.remove_pieces(new, [secret, other]) == old
    diff = versions.diff(old, new)
    assert diff.startswith(f"{secret.text}--- a/SKILL.md") and TOKEN not in diff
    assert [part.path for part in pieces.split_into_parts(SubjectFiles("s", new, "SKILL.md"))] == ["SKILL.md"]


def test_a_view_whose_text_holds_a_value_loses_its_pictures():
    pictures = (Picture("image/png", "AAAA"),)
    clean, leaky = (mask_record(FileView("a.pdf", text, pictures), MASK) for text in ("Plain.", TOKEN))
    assert (clean.pictures, leaky.pictures, leaky.text) == (pictures, (), "[masked TOKEN]")
    assert leaky.unseen

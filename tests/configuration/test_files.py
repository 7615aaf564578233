import codecs

import pytest

from dopa_ext import ConfigError
from dopa_ext.configuration import files
from dopa_ext.configuration.files import read_statements
from tests.support import build, refusal

CLEAN = "# Café\ncreate_gym_environment.environment_name = 'Acrobot-v1'\nDQNAgent.dueling = True\n"
CLEAN += "MLP.hidden_sizes = [8,\n    4]\nRunner.training_steps = 1000000\n"
CURLY = CLEAN.replace("'Acrobot-v1'", "\u2018Acrobot-v1\u2019")
SAVED = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "code page": CURLY.encode("cp1252"),
    "another code page": CLEAN.replace("Café", "Кафе 設").encode("shift_jis"),
    "indented": CLEAN.replace("\nDQN", "\n\t  DQN").replace("\nRunner", "\n\xa0Runner").encode(),
    "coloured": CLEAN.replace("True", "\x1b[1;32mTrue\x1b[0m").encode(),
    "curly quotes": CURLY.encode(),
    "other spellings": CLEAN.replace("True", "true").replace("1000000", "1e6").strip().encode(),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(kind, tmp_path):
    (tmp_path / "a.gin").write_bytes(SAVED[kind])
    report = build(files=[tmp_path / "a.gin"]).dry_run()
    keys = ("DQNAgent.dueling", "MLP.hidden_sizes", "Runner.training_steps")
    assert repr([report["bindings"][key] for key in keys]) == "[True, (8, 4), 1000000]"
    assert report["environment"] == "Acrobot-v1"


def test_a_bare_word_is_text_on_the_command_line():
    assert read_statements([], ["a.b=ALE/Pong-v5"])[0].value == "ALE/Pong-v5"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"create_agent.agent_name = dqn", "Write 'dqn' for text, or @dqn"),
        (b"Agent.gamma = 0,99", "comma outside brackets"),
        (b"Runner.training_steps = 10,000", "comma outside brackets"),
        (b"Agent.gamma = 1/2", "not a calculation"),
        (b"MLP.hidden_sizes = [1,\nAgent.gamma = 1", "never closed"),
        (b"MLP.hidden_sizes = " + b"[" * 10**5, "nest more than 20"),
        (b"create_agent.agent_name = 'caf\xe9'", "Save the file as UTF-8"),
        (b"Agent.gamma: 0.5", "Write `Name.parameter = value`"),
        (b"Agent.gamma = %discount", "has no value"),
        (b"import not_installed", "cannot import not_installed"),
        (b"include 'configs/dqn/cartpol.gin'", "Did you mean 'configs/dqn/cartpole.gin'"),
        (b"include 'a.gin'", "include each other"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_unclear_is_refused_with_file_and_line(line, words, tmp_path):
    (tmp_path / "a.gin").write_bytes(b"# A comment.\n" + line)
    message = refusal(files=[tmp_path / "a.gin"])
    assert "a.gin, line 2: " in message
    assert words in message


def test_includes_are_found_beside_and_above_the_file(tmp_path):
    (tmp_path / "x/y").mkdir(parents=True)
    (tmp_path / "x/y/a.gin").write_text("include 'b.gin'\ninclude 'x/c.gin'\nA.rate = %rate")
    (tmp_path / "x/y/b.gin").write_text("A.b = 1")
    (tmp_path / "x/c.gin").write_text("A.c = 2")
    assert [s.key for s in read_statements([tmp_path / "x/y/a.gin"], [])] == [
        "A.b",
        "A.c",
        "A.rate",
    ]


@pytest.mark.parametrize(("depth", "copies"), [(30, 1), (15, 10)])
def test_runaway_includes_are_refused(depth, copies, tmp_path):
    for i in range(depth + 1):
        (tmp_path / f"{i}.gin").write_text(f"include '{i + 1}.gin'\n" * copies * (i < depth) + "#")
    with pytest.raises(ConfigError, match="may nest 20 deep and read 200 files"):
        read_statements([tmp_path / "0.gin"], [])


def test_an_empty_or_oversized_file_is_refused(tmp_path):
    (tmp_path / "a.gin").write_bytes(b"\n")
    assert "a.gin is empty" in refusal(files=[tmp_path / "a.gin"])
    (tmp_path / "a.gin").write_bytes(b"#" * (files.MAX_FILE_BYTES + 1))
    assert "over 1,000,000 bytes" in refusal(files=[tmp_path / "a.gin"])

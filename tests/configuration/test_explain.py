import pytest

import dopa_ext.gin_configs  # noqa: F401  It registers every name.
from dopa_ext import ConfigError
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.catalogue import explain, overview
from dopa_ext.configuration.declarations import declarations
from dopa_ext.configuration.syntax import parse
from dopa_ext.core.hyperparameters import describe
from tests.support import ROOT, SHIPPED, run_here


def test_what_is_read_from_the_source_is_what_gin_binds():
    shipped = {
        owner.name: owner
        for name in gin_state.all_names()
        for owner in gin_state.matching(name)
        if owner.target.__module__.startswith("dopa_ext.")
    }
    declared = declarations()
    assert shipped.keys() == declared.keys()
    for name, owner in shipped.items():
        real = {key: p for key, p in owner.parameters().items() if p.default is not p.empty}
        if name == "create_gym_environment":
            del real["num_envs"]
        assert real.keys() == declared[name].parameters.keys()
        for key, shown in declared[name].parameters.items():
            (read,) = parse(f"a.b = {shown.default}", "explain")
            default = gin_state.from_gin(real[key].default)
            assert read.value == (list(default) if type(default) is tuple else default), key
            assert shown.allowed == describe(real[key].annotation), key
            assert shown.meaning.endswith("."), key


def test_the_overview_has_every_agent_and_file():
    text = overview()
    for name, cls in SHIPPED.items():
        files = ", ".join(sorted(path.stem for path in ROOT.glob(f"configs/{name}/*.gin")))
        assert files in text.partition(f"\n{name} ({cls.__name__})")[2].partition("\n\n")[0]


@pytest.mark.parametrize("name", ["fqf", "FQFAgent", "FQFAgent.kappa = 3", "fqf.kappa", "kappa"])
def test_each_way_to_name_a_hyperparameter(name):
    assert "FQFAgent.kappa = 0.0\n    The quantile Huber loss's threshold" in explain(name)


@pytest.mark.parametrize(
    ("name", "words"),
    [("fqff", "'fqf'"), ("Adam.learning_rat", "'learning_rate'"), ("", "lists them")],
)
def test_a_wrong_name_gets_a_hint(name, words):
    with pytest.raises(ConfigError, match=words):
        explain(name)


def test_the_command_gives_the_default_the_meaning_and_the_range():
    assert run_here("explain", "actor/Adam.beta1").stdout == (
        "Adam.beta1 = 0.9\n    The decay of the gradients' running mean.\n"
        "    Allowed: a number from 0 to below 1.\n"
    )


def test_the_command_explains_a_users_own_agent(tmp_path):
    (tmp_path / "own.gin").write_text("import explained\ncreate_agent.agent_name = 'own'\n")
    (tmp_path / "explained.py").write_text(
        "import dopa_ext\n"
        "@dopa_ext.register_agent('own')\n"
        "class Explained(dopa_ext.DQNAgent):\n"
        "    omega: float = 10.0  # The softness of the maximum.\n"
        "    silent: bool = True\n"
    )
    text = run_here("explain", "--gin_files", tmp_path / "own.gin").stdout
    assert text.startswith("Explained\n\nExplained.omega = 10.0\n    The softness of the maximum.")
    assert "Explained.silent = True\n    Allowed: " in text
    assert "Explained.gamma = 0.99\n" in text


def test_the_command_has_help():
    result = run_here("explain", "--help")
    assert (result.returncode, "--gin_files" in result.stdout) == (0, True)

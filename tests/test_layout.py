import ast
import graphlib
import subprocess
import sys

import pytest

import dopa_ext
from tests.support import ALL_SHIPPED, ROOT

# A package imports only from those after it.
ORDER = [
    "probes",
    "compat",
    "analysis",
    "sweeps",
    "policies",
    "experiment",
    "runs",
    "configuration",
]
ORDER += ["agents", "optim", "networks", "losses", "compute", "datasets", "replay", "envs", "core"]


SOURCE = list(ROOT.glob("dopa_ext/**/*.py"))


def imported_names(path):
    """Each module that it imports from, and each name that it imports, with its module."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def test_imports_point_down():
    paths = {p: p.relative_to(ROOT).parts[1] for p in SOURCE if p.parent.name != "dopa_ext"}
    upward = [
        (path, name)
        for path, package in paths.items()
        for name in imported_names(path)
        if name.startswith("dopa_ext.") and name.split(".")[1] not in ORDER[ORDER.index(package) :]
    ]
    assert paths
    assert upward == []


def test_replay_environments_and_commands_load_without_tensorflow():
    modules = [
        "replay.samplers",
        "replay.sequences",
        "replay.rollouts",
        "datasets.dataset",
        "envs.environments",
        "envs.atari",
    ]
    modules += [path.stem for path in ROOT.glob("dopa_ext/*.py") if "__main__" in path.read_text()]
    imports = "; ".join(f"import dopa_ext.{module}" for module in modules)
    check = f"import sys; {imports}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("name", dopa_ext.__all__)
def test_each_public_name_exists_and_is_documented(name):
    assert getattr(dopa_ext, name).__name__.rpartition(".")[2] == name
    assert f"## dopa_ext.{name}\n" in (ROOT / "docs/reference/python.md").read_text()


def test_every_agent_class_and_its_bases_are_public():
    classes = {
        c for cls in ALL_SHIPPED.values() for c in cls.__mro__ if issubclass(c, dopa_ext.Agent)
    }
    assert {getattr(dopa_ext, cls.__name__) for cls in classes} == classes


def test_no_modules_import_each_other():
    """Even through others, or only for their types."""
    paths = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in SOURCE}
    imports = {module: set(imported_names(path)) & paths.keys() for module, path in paths.items()}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100

import ast
import subprocess
import sys

import pytest

import dopa_ext
from tests.support import ROOT

# A package imports only from those after it.
ORDER = ["compat", "analysis", "sweeps", "policies", "experiment", "runs", "configuration"]
ORDER += ["agents", "optim", "networks", "losses", "compute", "replay", "envs", "core"]


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in (f"{getattr(node, 'module', '')}.{a.name}".strip(".") for a in node.names):
                if name.startswith("dopa_ext."):
                    yield name.split(".")[1]


def test_imports_point_down():
    paths = list(ROOT.glob("dopa_ext/*/*.py"))
    upward = [
        (path, other)
        for path in paths
        for other in imported_packages(path)
        if other not in ORDER[ORDER.index(path.parent.name) :]
    ]
    assert paths
    assert upward == []


def test_replay_environments_and_commands_load_without_tensorflow():
    modules = ["replay.priorities", "replay.sequences", "envs.batched", "envs.atari"]
    modules += [path.stem for path in ROOT.glob("dopa_ext/*.py") if "__main__" in path.read_text()]
    imports = "; ".join(f"import dopa_ext.{module}" for module in modules)
    check = f"import sys; {imports}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("name", dopa_ext.__all__)
def test_each_public_name_exists_and_is_documented(name):
    assert getattr(dopa_ext, name).__name__ == name
    assert f"`{name}" in (ROOT / "docs/python.md").read_text()

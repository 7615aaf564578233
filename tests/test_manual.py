"""The generated parts of the manual agree with the code, and the site builds."""

import subprocess
import sys

from benchmarks import results_page
from tests.support import ROOT, environment


def test_the_results_page_shows_the_kept_metrics():
    page = (ROOT / "docs/results.md").read_text()
    assert results_page.rewritten(page) == page
    assert page.count("<!-- table:") == len(results_page.tables())


def test_the_reference_is_what_the_source_gives(tmp_path):
    """It is written in a new process, where no test's configurable hides one of ours."""
    line = [sys.executable, "-m", "scripts.write_reference", tmp_path]
    subprocess.run(line, cwd=ROOT, env=environment(), check=True)
    kept, written = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (ROOT / "docs/reference", tmp_path)
    )
    assert kept == written, "Run python -m scripts.write_reference."


def test_the_site_builds_with_every_page_and_link(tmp_path):
    line = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(line, cwd=ROOT, check=True)
    assert "mellowmax" in (tmp_path / "search/search_index.json").read_text()

"""Adds the README, the changelog and the examples, which lie outside docs/, to the MkDocs site."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parent.parent


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("examples/*.*")]:
        name = path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """On the site, the content of docs/ is at the top."""
    if page.file.generated_by:
        return markdown.replace("](docs/", "](")
    return re.sub(r"\]\(\.\./((?:\.\./)*(?:examples/|README|CHANGELOG))", r"](\1", markdown)

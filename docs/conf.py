"""Sphinx's configuration. The pages are plain Markdown, so that a git host shows them too."""

import re

from sphinx.application import Sphinx

project = html_title = "CombatRL"
extensions = ["myst_parser"]
exclude_patterns = ["_*"]
myst_heading_anchors = 3
# Curly quotes would change the meaning of flags and formulas in plain text.
smartquotes = False

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["style.css"]
# Excerpts in search results need `fetch`, which browsers refuse for a page opened as a file.
html_show_search_summary = False
html_copy_source = html_show_copyright = html_show_sphinx = html_use_index = False


def append_navigation(app: Sphinx, page_name: str, source: list[str]) -> None:
    """Build the sidebar from index.md: each section's list items, under that section's title."""
    if page_name != "index":
        return
    for section in source[0].split("\n## ")[1:]:
        title = section.partition("\n")[0]
        if pages := "\n".join(re.findall(r"^- \[.*?\]\((\S+)\.md\)", section, re.M)):
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{pages}\n```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_navigation)

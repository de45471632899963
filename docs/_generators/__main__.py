"""Updates the pages that are generated from the code: `python -m docs._generators`."""

from docs._generators.pages import generate_pages

for path, content in generate_pages().items():
    path.write_text(content, encoding="utf-8")

"""Putting measured tables into the docs, between `<!-- table: NAME -->` and `<!-- end -->`."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def markdown(header, rows):
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def publish(name, text):
    print(f"{name}\n{text}\n")
    for page in DOCS.glob("*.md"):
        marked = rf"(?s)(<!-- table: {name} -->\n).*?(<!-- end -->)"
        page.write_text(
            re.sub(marked, lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text("utf-8")),
            "utf-8",
        )

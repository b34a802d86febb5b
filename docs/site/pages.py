"""MkDocs hooks that make pages which were written for GitHub work on the site too."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
LANGUAGES = {".py": "python", ".yaml": "yaml"}


def on_files(files, config):
    """Add CONTRIBUTING.md, and a page for each example with its README and its source."""
    pages = {"contributing.md": (ROOT / "CONTRIBUTING.md").read_text("utf-8")}
    for folder in (ROOT / "examples").iterdir():
        if (folder / "conf").is_dir():
            pages[f"examples/{folder.name}.md"] = _example(folder)
    for uri, content in pages.items():
        files.append(File.generated(config, uri, content=content))
    return files


def on_page_markdown(markdown, page, **_):
    """Point links at the site's pages, and drop the backslash that GitHub needs before a pipe."""
    uri = page.file.src_uri
    if uri in ("configuration.md", "algorithms.md"):
        page.meta["search"] = {"boost": 3}  # a key's definition goes before its uses
    markdown = re.sub(r"(?<=\]\()(?!\w+:|#)[^)#\s]+", lambda link: _moved(link[0], uri), markdown)
    return re.sub(r"(?m)^\|.*", lambda row: _unescaped(row[0]), markdown)


def _example(folder):
    readme = folder / "README.md"
    parts = [readme.read_text("utf-8") if readme.exists() else f"# examples/{folder.name}"]
    for file in [*sorted(folder.glob("*.py")), *sorted(folder.glob("conf/**/*.yaml"))]:
        name, source = file.relative_to(folder).as_posix(), file.read_text("utf-8")
        parts.append(f"## `{name}`\n\n```{LANGUAGES[file.suffix]}\n{source}```")
    return "\n\n".join(parts)


def _moved(link, uri):
    """Return a link of the page at `uri`. One that leads nowhere stays so, and fails the build."""
    if uri.startswith("examples/"):
        folder = uri.removesuffix(".md")
    else:
        folder = "." if uri == "contributing.md" else "docs"
    match posixpath.normpath(f"{folder}/{link}").split("/"):
        case ["docs", *rest]:
            target = "/".join(rest)
        case ["CONTRIBUTING.md"]:
            target = "contributing.md"
        case ["examples", name] | ["examples", name, "README.md"]:
            target = f"examples/{name}.md"
        case ["examples", name, *rest]:
            target = f"examples/{name}.md#" + re.sub(r"[^\w-]", "", "".join(rest).lower())
        case _:
            return link
    return "../" * uri.count("/") + target


def _unescaped(row):
    return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row)

"""What the manual needs beyond its Markdown. mkdocs calls these functions, and fails on their warnings."""

import logging
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File
from typer.main import get_command

from reid_zoo.cli.main import app

logger = logging.getLogger("mkdocs.hooks")

ROOT = Path(__file__).parents[1]
COMMANDS = "<!-- commands -->"
OTHER_HOST = re.compile(r'<(?!a\b)\w+\b[^<>]*\b(?:src|href)="((?:https?:)?//[^"]*)')


class Examples(griffe.Extension):
    """mkdocstrings shows `>>>` lines as code only under the heading "Examples", in the plural."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(
                r"^Example:(?=\n +>>>)", "Examples:", obj.docstring.value, flags=re.M
            )


def on_files(files, config):
    """Offer the notebooks, and the module that they import, as downloads."""
    for path in (*ROOT.glob("examples/*.ipynb"), ROOT / "examples/pictures.py"):
        files.append(File.generated(config, f"examples/{path.name}", abs_src_path=str(path)))


def on_page_markdown(markdown, **_):
    """Point links to notebooks at their copies, and write the command reference from `--help`."""
    if COMMANDS in markdown:
        group = get_command(app)
        context = group.context_class(group, info_name="reid-zoo", terminal_width=88)
        markdown = markdown.replace(COMMANDS, "\n".join(_help_sections(group, context)))
    return markdown.replace("](../examples/", "](examples/")


def on_post_page(html, page, **_):
    """Reading the manual must not tell any other host about it."""
    for url in OTHER_HOST.findall(html):
        logger.warning("%s loads %s from another host", page.file.src_uri, url)


def _help_sections(group, parent):
    for name, command in sorted(group.commands.items()):
        if command.hidden:
            continue
        context = command.context_class(command, info_name=name, parent=parent)
        if hasattr(command, "commands"):
            yield from _help_sections(command, context)
        else:
            yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"

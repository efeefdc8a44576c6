"""Writes the reference part of docs/settings.md from the declarations in builder/settings/."""

import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from builder.settings import DECLARED, Group, Setter
from builder.settings.declaration import Setting

PAGE = Path(__file__).parents[1] / "docs/settings.md"
START = "<!-- scripts/settings_page.py writes what follows. -->\n"

_GUIDES = {
    Group.TARGET: "[Targets](targets.md)",
    Group.WHEELHOUSE: "[Wheelhouses](wheelhouse.md) and [Test it](testing.md)",
    Group.FILES: "[Indexes](indexes.md)",
    Group.BUILD: "[Mend a build](failures.md)",
    Group.PROOF: "[Prove where a wheel came from](proof.md)",
    Group.SANDBOX: "[Hosts and engines](hosts.md)",
    Group.NETWORK: "[Indexes](indexes.md)",
}


def page() -> str:
    """Return the page as it should be, with its introduction as it is."""
    introduction = PAGE.read_text().partition(START)[0]
    return introduction + START + "".join(f"\n{block}\n" for block in _blocks())


def example(setting: Setting) -> list[str]:
    """Return the words of a command line that sets it."""
    return [f"--{setting.key}", *filter(None, [setting.about.example])]


def _blocks() -> Iterator[str]:
    for group in Group:
        yield f"## {group}"
        if guide := _GUIDES.get(group):
            yield f"See also {guide}."
        for setting in DECLARED.values():
            if setting.about.group is group:
                yield from _entry(setting)


def _entry(setting: Setting) -> Iterator[str]:
    about = setting.about
    flags = (about.short, f"--{setting.key} {about.metavar}".rstrip(), about.opposite)
    yield "### " + ", ".join(f"`{flag}`" for flag in flags if flag)
    sentences = [setting.description]
    if about.is_input:
        sentences.append("It is an input.")
    if Setter.PROJECT in about.set_by:
        sentences.append("A project may set it.")
    yield textwrap.fill(" ".join(sentences), 100, break_on_hyphens=False)
    if about.example:
        yield f"    {shlex.join(example(setting))}"


if __name__ == "__main__":
    PAGE.write_text(page())

"""An experiment file in the making, and its text."""

import re
import sys
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import yaml

from runner.config.compose import escaped
from runner.config.sources import LITERAL
from runner.core import trees

_SECTIONS = ("env", "wrapper", "collector", "buffer", "policy", "trainer")


@dataclass
class Experiment:
    """The choices of groups, the settings by dotted key, and remarks on where some came from."""

    choices: dict[str, str | None] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)

    def set(self, section: str, **values: Any) -> None:
        """Set keys of a section."""
        self.settings |= {f"{section}.{name}": value for name, value in values.items()}

    def derive(self, key: str, value: Any, remark: str) -> None:
        """Set a key whose value is in other units than RL Zoo's, and say how it came about."""
        self.settings[key], self.remarks[key] = value, remark

    def section(self, name: str) -> dict[str, Any]:
        """Return the keys of one section."""
        parts = ((key.partition("."), value) for key, value in self.settings.items())
        return {key: value for (section, _, key), value in parts if section == name}

    def text(self, comments: list[str]) -> str:
        """Return the file, below these lines of printable text."""
        lines = [f"# {comment}".rstrip() for comment in comments]
        lines += ["defaults:"]
        lines += [f"  - override /{group}: {_flow(name)}" for group, name in self.choices.items()]
        for section in filter(self.section, _SECTIONS):
            lines += ["", f"{section}:"]
            for name, value in self.section(section).items():
                remark = self.remarks.get(f"{section}.{name}")
                inert = trees.mapped(str, _as_text, value)
                lines.append(f"  {name}: {_flow(inert)}" + (f" # {remark}" if remark else ""))
        return "".join(f"{line}\n" for line in lines)


def _as_text(text: str) -> str:
    """Return what OmegaConf reads back as this text, with no interpolation or missing value."""
    return f"${{{LITERAL}:{quote(_flow([text]))}}}" if text == "???" else escaped(text)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # OmegaConf reads more as numbers than PyYAML does, such as 1e3.
        is_word = re.fullmatch(r"[A-Za-z_][\w./%+-]*", text, re.ASCII)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_word else '"')

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def _flow(value: Any) -> str:
    """Return a value as YAML on one line."""
    options: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "width": sys.maxsize}
    return str(yaml.dump([value], Dumper=_Dumper, **options)).strip()[1:-1]

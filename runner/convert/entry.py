"""The settings of one RL Zoo entry, and the record of what became of them."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from runner.convert.literals import Source, parse
from runner.core import trees
from runner.core.errors import UsageError, suggest
from runner.core.passwords import redact
from runner.core.settings import check_value

T = TypeVar("T")

_LONGEST_SHOWN = 120
_NOT_RUN = "It is Python, which is not run. Write its value."


@dataclass
class Shortfalls:
    """A line for each setting that was left out, and for each that means something a bit else."""

    left_out: list[str] = field(default_factory=list)
    approximated: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # about the entry as a whole


class ZooSettings:
    """An entry, or a dict inside one. A setting that nobody takes is reported by `finish`."""

    def __init__(self, values: Mapping[Any, Any], shortfalls: Shortfalls, prefix: str = "") -> None:
        self._values, self.shortfalls, self._prefix = dict(values), shortfalls, prefix
        self._read: dict[Any, Any] = {}
        self._sections: list[ZooSettings] = []

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def raw(self, name: str, default: Any = None) -> Any:
        """Return a setting as it was written, and count it as taken."""
        return self._read.setdefault(name, self._values.get(name, default))

    def take(self, name: str, annotation: Any, default: Any) -> Any:
        """Return a checked setting, or Stable-Baselines3's `default` if the entry has none."""
        value = self.raw(name, default)
        if trees.find(Source, value):
            self.leave_out(name, _NOT_RUN)
            return default
        if isinstance(value, str) and annotation is not str:
            with contextlib.suppress(ValueError):
                value = float(value)  # to YAML, 1e-3 is text
        return check_value(annotation, value, self._prefix + name)

    def choose(self, name: str, known: Mapping[str, T], default: T) -> T:
        """Return what `known` has for the class that a setting names, with or without a module."""
        if (value := self.raw(name)) is None:
            return default
        path = (value.text if isinstance(value, Source) else str(value)).split(".")
        if all(map(str.isidentifier, path)) and path[-1] in known:
            return known[path[-1]]
        self.leave_out(name, f"Only {', '.join(known)} can be converted.")
        return default

    def only(self, name: str, supported: Any, reason: str) -> None:
        """Take a setting that has one value here, and report any other."""
        if self.raw(name, supported) != supported:
            self.leave_out(name, reason)

    def ignore(self, *names: str) -> None:
        """Take settings that change nothing, beside the entry's others, in RL Zoo either."""
        for name in names:
            self.raw(name)

    def section(self, name: str) -> "ZooSettings":
        """Return a setting that is a dict, or the Python of one."""
        value = self.raw(name)
        if isinstance(value, str):
            try:
                value = parse(value)
            except ValueError as error:
                raise self.refusal(name, str(error)) from None
        if isinstance(value, Source):
            self.leave_out(name, _NOT_RUN)
        elif not isinstance(value, dict | None):
            raise self.refusal(name, "it should be a dict")
        return self.nested(name, value if isinstance(value, dict) else {})

    def nested(self, name: str, values: Mapping[Any, Any]) -> "ZooSettings":
        """Return settings that are reported under this name."""
        self._sections.append(ZooSettings(values, self.shortfalls, f"{self._prefix}{name}."))
        return self._sections[-1]

    def rest(self) -> dict[Any, Any]:
        """Take the remaining settings as plain data, without any that a config would act on."""
        data = {}
        for name in [name for name in self._values if name not in self._read]:
            if _is_plain({name: self.raw(name)}):
                data[name] = self.raw(name)
            else:
                self.leave_out(name, "Only plain data is copied, and nothing that names code.")
        return data

    def leave_out(self, name: Any, reason: str, value: Any = ...) -> None:
        """Record that a setting, or this `value` in it, is not carried over."""
        self.shortfalls.left_out.append(f"{self._shown(name, value)}: {reason}")

    def approximate(self, name: str, how: str, value: Any = ...) -> None:
        """Record how a setting that is carried over differs here."""
        self.shortfalls.approximated.append(f"{self._shown(name, value)}: {how}")

    def refusal(self, name: str, problem: str) -> UsageError:
        """Return the error for a value that RL Zoo could not train with either."""
        return UsageError(f"{self._shown(name, ...)}: {problem}.")

    def finish(self) -> None:
        """Report each setting that has not been taken."""
        known = [str(name) for name in self._read if name not in self._values]
        for name in [name for name in self._values if name not in self._read]:
            hint = suggest(str(name), known)
            hint = f" {hint}" if hint.startswith("Did") else ""
            self.leave_out(name, f"There is no such setting here.{hint}")
        for section in self._sections:
            section.finish()

    def _shown(self, name: Any, value: Any) -> str:
        text = redact(" ".join(str(self.raw(name) if value is ... else value).split()))
        text = text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
        default = "" if name in self._values else " (the default)"
        return f"{self._prefix}{name}={text}{default}"


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        names_code = "_target_" in value
        has_plain_keys = all(isinstance(key, str | int | float) for key in value)
        return has_plain_keys and not names_code and all(map(_is_plain, value.values()))
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)

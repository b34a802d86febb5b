"""Annotations for settings, and the check of a constructor's arguments against them."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, Self, get_args, get_type_hints

import pydantic
from pydantic import BeforeValidator, Field, PlainValidator, ValidationError

from runner.core.errors import UsageError, suggest
from runner.core.passwords import redact
from runner.core.peer_names import peer_hint
from runner.core.schedules import Schedule


def _no_bool(value: Any) -> Any:
    # YAML reads `yes` and `on` as true, which would otherwise pass for 1.
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _schedule_up_to(limit: float) -> PlainValidator:
    def parse(value: Any) -> Schedule:
        schedule = Schedule.parse(value)
        if min(schedule.start, schedule.end) < 0 or max(schedule.start, schedule.end) > limit:
            raise ValueError(
                "must not be negative" if math.isinf(limit) else f"must be from 0 to {limit:g}"
            )
        return schedule

    return PlainValidator(parse)


Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_no_bool)]
CountOrZero = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_no_bool)]
# How many atoms, quantiles, samples or inner iterations: each is held or traced in every update.
Multiplicity = Annotated[Count, Field(le=10_000)]
Horizon = Annotated[Count, Field(le=100_000)]
Widths = Annotated[Sequence[Count], Field(max_length=1000)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_bool)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_no_bool)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_no_bool)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_no_bool)]
Scheduled = Annotated[Schedule | float | str, _schedule_up_to(math.inf)]
AnySchedule = Annotated[Schedule, PlainValidator(Schedule.parse)]
ScheduledFraction = Annotated[Schedule | float | str, _schedule_up_to(1)]
# Marks a setting whose `_target_` is not called at once, but later and with one argument.
TAKES_AN_ARGUMENT = "takes an argument"

_ANY_TYPE = pydantic.ConfigDict(arbitrary_types_allowed=True)


class Settings(pydantic.BaseModel):
    """The base of a config section's schema. A key that is no field is refused."""

    model_config = pydantic.ConfigDict(extra="forbid", defer_build=True)

    @classmethod
    def check(cls, values: Mapping[str, Any], section: str) -> Self:
        """Return the section's values as the fields want them, or raise UsageError."""
        required = [name for name, field in cls.model_fields.items() if field.is_required()]
        prefix = _check_names(values, cls.model_fields, required, section)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise _refusal(prefix + name, values[name], error, name) from None


def check_settings(
    target: Callable[..., Any], values: Mapping[str, Any], section: str, supplied: int = 0
) -> dict[str, Any]:
    """Return the values as `target` wants them, which also gets `supplied` positional arguments."""
    parameters, open_ended = parameters_of(target, supplied)
    required = [name for name, each in parameters.items() if each.default is each.empty]
    known = [*parameters, *values] if open_ended else parameters
    prefix = _check_names(values, known, required, section)
    return {
        name: check_value(parameters[name].annotation, value, prefix + name)
        if name in parameters
        else value
        for name, value in values.items()
    }


def _check_names(
    given: Collection[str], known: Collection[str], required: list[str], section: str
) -> str:
    """Refuse an unknown or a missing setting, and return the start of the section's keys."""
    prefix = f"{section}." if section else ""
    for name in given:
        if name not in known:
            hint = peer_hint(prefix + name) or suggest(name, known, prefix)
            raise UsageError(f"{prefix}{name} is not a setting. {hint}")
    for name in required:
        if name not in given:
            raise UsageError(f"{prefix}{name} is missing. Add +{prefix}{name}=VALUE.")
    return prefix


def defaults_of(target: Any) -> dict[str, Any]:
    """Return the settings that a schema, a class or a function can do without, with defaults."""
    if fields := getattr(target, "model_fields", None):
        return {name: field.default for name, field in fields.items() if not field.is_required()}
    bases = reversed(target.__mro__) if inspect.isclass(target) else ()
    functions = [vars(base).get("__init__") for base in bases] or [target]
    return {k: v for f in functions for k, v in (getattr(f, "__kwdefaults__", None) or {}).items()}


def check_value(annotation: Any, value: Any, key: str) -> Any:
    """Return the value as the annotation wants it, or raise a UsageError that names `key`."""
    if annotation is inspect.Parameter.empty:
        return value
    adapter = pydantic.TypeAdapter(tuple[annotation], config=_ANY_TYPE)
    try:
        return adapter.validate_python((value,))[0]
    except ValidationError as error:
        if type(value) in (int, float) and _takes_numpy_numbers(annotation):
            return value  # YAML has no other way to write one
        raise _refusal(key, value, error, 0) from None


def _takes_numpy_numbers(annotation: Any) -> bool:
    import numpy as np

    return any(each in (np.number, np.floating) for each in get_args(annotation) or [annotation])


def _refusal(key: str, value: Any, error: ValidationError, place: str | int) -> UsageError:
    messages = (problem["msg"] for problem in error.errors() if problem["loc"][0] == place)
    reasons = dict.fromkeys(message.removeprefix("Value error, ") for message in messages)
    text = "; or ".join(reasons).replace("Input should", "it should")
    text = text.replace("be callable", "have a _target_")
    shown = redact("null" if value is None else str(value))
    return UsageError(f"{key}={shown if len(shown) <= 200 else shown[:200] + '...'}: {text}.")


def parameters_of(
    target: Callable[..., Any], supplied: int
) -> tuple[dict[str, inspect.Parameter], bool]:
    """Return the named parameters, and whether any other name is taken too.

    They include those that a class passes on to its bases through **kwargs.
    """
    if inspect.isclass(target):
        chain = [vars(base)["__init__"] for base in target.__mro__[:-1] if "__init__" in vars(base)]
        supplied += 1
    else:
        chain = [target]
    found: dict[str, inspect.Parameter] = {}
    for depth, function in enumerate(chain):
        parameters = _resolved_parameters(function)
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        for place, parameter in enumerate(named):
            if place >= supplied or parameter.kind is parameter.KEYWORD_ONLY:
                # A subclass may fix a base's setting itself, so only the call can tell if it lacks.
                found.setdefault(
                    parameter.name, parameter.replace(default=None) if depth else parameter
                )
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            return found, False
    return found, bool(chain)


def _resolved_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        hints = get_type_hints(function, include_extras=True)
    except (NameError, TypeError):  # names that exist only for type checkers
        hints = {}
    parameters = inspect.signature(function).parameters.values()
    return [p.replace(annotation=hints.get(p.name, p.empty)) for p in parameters]

"""Annotations for settings, and the check of a constructor's arguments against them."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_type_hints

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from runner.errors import UsageError, suggest
from runner.schedules import Schedule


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
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_bool)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_no_bool)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_no_bool)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_no_bool)]
Scheduled = Annotated[Schedule | float | str, _schedule_up_to(math.inf)]
ScheduledFraction = Annotated[Schedule | float | str, _schedule_up_to(1)]


_ANY_TYPE = ConfigDict(arbitrary_types_allowed=True)


def check_settings(
    target: Callable[..., Any], values: Mapping[str, Any], section: str, supplied: int = 0
) -> dict[str, Any]:
    """The values as `target` wants them, which also gets `supplied` positional arguments."""
    parameters, open_ended = _parameters(target, supplied)
    prefix = f"{section}." if section else ""
    for name in values:
        if name not in parameters and not open_ended:
            raise UsageError(
                f"{prefix}{name} is not a setting. {suggest(name, parameters, prefix)}"
            )
    for name, parameter in parameters.items():
        if name not in values and parameter.default is parameter.empty:
            raise UsageError(f"{prefix}{name} is missing. Add +{prefix}{name}=VALUE.")
    return {
        name: check_value(parameters[name].annotation, value, f"{prefix}{name}")
        if name in parameters
        else value
        for name, value in values.items()
    }


def defaults_of(target: Any) -> dict[str, Any]:
    """Return the settings that a class or a function can do without, and their values then."""
    function = target.__init__ if inspect.isclass(target) else target
    return dict(getattr(function, "__kwdefaults__", None) or {})


def check_value(annotation: Any, value: Any, key: str) -> Any:
    if annotation is inspect.Parameter.empty:
        return value
    try:
        (checked,) = TypeAdapter(tuple[annotation], config=_ANY_TYPE).validate_python((value,))
    except ValidationError as error:
        reasons = dict.fromkeys(
            problem["msg"].removeprefix("Value error, ") for problem in error.errors()
        )
        text = "; or ".join(reason.replace("Input should", "it should") for reason in reasons)
        raise UsageError(f"{key}={'null' if value is None else value}: {text}.") from None
    return checked


def _parameters(
    target: Callable[..., Any], supplied: int
) -> tuple[dict[str, inspect.Parameter], bool]:
    """The named parameters, also those that a class passes on to its bases through **kwargs."""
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

"""Numbers whose spelling means one thing to YAML and another to many who type it."""

import re

# The names of the settings that are whole numbers. A test holds it against their annotations.
_COUNT = re.compile(
    r"seed|goals|threads|burn_in|keep_checkpoints|target_update|wait_num|max_backtracks|(num|n)_\w+"
    r"|(step|episode|repeat)_per_\w+|\w+_(steps|length|delay|period|iterations|quantiles)"
    r"|(?!step_)\w*sizes?"
)
_OCTAL = re.compile(r"[-+]?0[0-7_]+")
_BASE_60 = re.compile(r"[-+]?\d[\d_]*(:[0-5]?\d)+(\.\d*)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")


def is_count(key: str) -> bool:
    """Return whether a dotted key names a whole number. An env's arguments could be anything."""
    *sections, name = key.split(".")
    return "kwargs" not in sections and bool(_COUNT.fullmatch(name))


def doubt_of_count(key: str, text: str) -> str | None:
    """Return how a count's text is ambiguous, if it is."""
    if is_count(key) and _THOUSANDS.fullmatch(text):
        return f"{text} could have a decimal point, or mean {text.replace('.', '_')}. Write no dot."
    return None


def doubt_of_yaml(text: str) -> str | None:
    """Return how an unquoted value in a YAML file is ambiguous, if it is."""
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(text) and int(digits, 8) != int(digits):
        return (
            f"YAML reads {text} as the octal number {int(digits, 8)}. Write it without the "
            "leading zero, or in quotes if it is text."
        )
    if _BASE_60.fullmatch(text) and not re.fullmatch(r"[-+]?0[^.]*", text):
        return f"YAML reads {text} as a number in base 60. Put it in quotes if it is text."
    return None

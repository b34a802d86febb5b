"""The text of a MiniGrid or BabyAI mission as a fixed number of numbered words."""

import functools
import logging
import re
import zlib
from typing import Any, TypeGuard

import numpy as np
from gymnasium import spaces

from runner.core.spaces import Space

log = logging.getLogger(__name__)

WORDS = "mission_words"  # the one part of an encoded mission
# Saved agents and datasets depend on these numbers, so the list never changes. 0 is no word.
_VOCABULARY = """
after and at avoid ball behind blue box door end fetch find from front get go goal green grey
hallway in key lava left matching maze must near next object of on open opening pick purple put
reach red right room rooms square then to traverse unlock up use yellow you your
"""
_NUMBERS = {word: number for number, word in enumerate(_VOCABULARY.split(), 1)}
_KINDS = 80  # the numbers beyond the vocabulary are shared among all other words
_ARTICLES = ("a", "the")  # without these, BabyAI's longest missions have 64 words


def mission_space(length: int) -> spaces.Dict:
    """Return the space of an encoded mission of up to `length` words."""
    return spaces.Dict({WORDS: spaces.MultiDiscrete(np.full(length, _KINDS), np.uint8)})


def is_mission(space: Space) -> TypeGuard[spaces.Dict]:
    """Return whether the space stands for an encoded mission."""
    return isinstance(space, spaces.Dict) and set(space) == {WORDS}


def encode_mission(space: spaces.Dict, text: str) -> dict[str, Any]:
    """Return the text as a value of a `mission_space`, or raise ValueError."""
    numbers, (room,) = _numbers_of(text), space[WORDS].shape or ()
    if len(numbers) > room:
        raise ValueError(
            f"a mission has {len(numbers)} words, and env.max_sequence_length is {room}"
        )
    return {WORDS: np.frombuffer(numbers.ljust(room, b"\0"), np.uint8).copy()}


@functools.lru_cache(maxsize=1024)
def _numbers_of(text: str) -> bytes:
    words = (word for word in re.findall(r"\w+", text.lower()) if word not in _ARTICLES)
    return bytes(_NUMBERS.get(word) or _spare_number(word) for word in words)


_spare_words: dict[int, str] = {}


@functools.cache
def _spare_number(word: str) -> int:
    first = len(_NUMBERS) + 1
    number = first + zlib.crc32(word.encode()) % (_KINDS - first)
    if (other := _spare_words.setdefault(number, word)) != word:
        log.warning(
            f"The agent cannot tell {word!r} from {other!r} in a mission, since neither is one of "
            "MiniGrid's words. Encode the mission in a wrapper of your own."
        )
    return number

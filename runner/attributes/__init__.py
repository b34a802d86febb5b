"""Saves what has changed in ordinary Python objects, and checks it once it is restored.

Env workers use this, so it needs no torch. Nothing here is public.
"""

from runner.attributes.tracker import Attributes, has_own_state, is_large

__all__ = ["Attributes", "has_own_state", "is_large"]

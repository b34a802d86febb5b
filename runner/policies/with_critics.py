"""The settings of policies whose critics may differ from their actor."""

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar

from torch import nn

from runner.core.settings import Widths
from runner.core.spaces.hiding import paths_named, space_without
from runner.nets.sharing import Blinkered, Borrowed, Shared
from runner.policies.base import Space
from runner.policies.neural import Body, BodyPlan, Dropout, NeuralPolicy


class WithCritics(NeuralPolicy):
    """Builds a network as a critic inside `_building_critics`, and as an actor outside it."""

    # Whether a shared encoder learns from every loss, and not only from the first critic's.
    _trains_encoder_jointly: ClassVar[bool] = False

    def __init__(
        self,
        *env_spaces: Space,
        critic_body: Body = None,
        critic_hidden_sizes: Widths | None = None,
        critic_dropout: Dropout = None,
        critic_only: list[str] | None = None,
        shared_encoder: bool | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(*env_spaces, **settings)
        kind, sizes, dropout = self._body_plan
        self._critic_plan = BodyPlan(
            critic_body or kind,
            sizes if critic_hidden_sizes is None else list(critic_hidden_sizes),
            dropout if critic_dropout is None else critic_dropout,
        )
        if critic_hidden_sizes is not None and callable(self._critic_plan.kind):
            raise ValueError(
                "critic_hidden_sizes cannot reach inside your own body. For plain critics, add "
                "critic_body=mlp."
            )
        try:
            self._critic_only = paths_named(self.observation_space, critic_only or [])
        except ValueError as error:
            raise ValueError(f"critic_only {error}") from None
        if critic_only and shared_encoder:
            raise ValueError("critic_only would reach the actor through shared_encoder.")
        self._sets_critics_apart = bool(critic_only) or self._critic_plan != self._body_plan
        # In a list, so that it is no further part of the policy.
        self._shared_encoder = [self._encoder_to_share()] if shared_encoder else []
        self._builds_critics = self._has_critics = False

    @contextlib.contextmanager
    def _building_critics(self) -> Iterator[None]:
        usual, self._body_plan, self._builds_critics = self._body_plan, self._critic_plan, True
        yield
        self._body_plan, self._builds_critics, self._has_critics = usual, False, True

    def _encoder_to_share(self) -> tuple[Shared, int]:
        encoder, size = super()._encoder_and_size()
        return Shared(encoder), size

    def _encoder_and_size(self, space: Space | None = None) -> tuple[nn.Module, int]:
        for shared, size in self._shared_encoder:
            is_first_critic = self._builds_critics and not self._has_critics
            trains_it = self._trains_encoder_jointly or is_first_critic
            return shared if trains_it else Borrowed(shared), size
        if self._builds_critics or not self._critic_only:
            return super()._encoder_and_size(space)
        visible = space_without(self.observation_space, self._critic_only)
        encoder, size = super()._encoder_and_size(visible)
        return Blinkered(encoder, self._critic_only), size

    def _check_built(self) -> None:
        super()._check_built()
        if (self._sets_critics_apart or self._shared_encoder) and not self._has_critics:
            raise ValueError("the critic_ keys and shared_encoder need critics from use_critics().")

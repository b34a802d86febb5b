"""Critics that have layer norm, whether or not the actor has."""

from runner.policies.actor_critic.base import ActorCritic


class NormedCritics(ActorCritic):
    """Puts a layer norm into each hidden layer of the critics.

    That bounds Q by the size of the last layer's weights, also for actions that no data has.
    """

    def use_critics(self, outputs: int = 1) -> None:
        of_actor, self._layer_norm = self._layer_norm, True
        super().use_critics(outputs)
        self._layer_norm = of_actor

"""Off-policy algorithms with an actor and an ensemble of critics."""

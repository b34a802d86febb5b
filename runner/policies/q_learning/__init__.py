"""Off-policy algorithms that act greedily on a Q-function, for Discrete actions."""

"""Envs that are written in torch, on a batch. Only `entry_points` can be imported without it."""

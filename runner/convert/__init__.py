"""Turns an entry of an RL Zoo hyperparameter file into an experiment file."""

"""Composes, checks and instantiates configs. Hydra and OmegaConf stop here."""

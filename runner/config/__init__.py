"""Composes, checks and instantiates configs. Hydra and OmegaConf stop here."""

__all__: list[str] = []

"""The env that tests play in: `env`, with what `test_env` changes."""

from runner.config.schema import Config


def as_tested(config: Config) -> Config:
    """Return the config with the test envs' settings as its `env`, and no `test_env`.

    `test_env.kwargs` are laid over `env.kwargs` key by key. Another `test_env.id` may not take
    them all, so there a None leaves an argument out. A curriculum is for training alone.
    """
    env = {key: value for key, value in config["env"].items() if key != "curriculum"}
    own = dict(config.get("test_env") or {})
    given = own.get("kwargs") or {}
    env_id, kwargs = own.get("id") or env["id"], _laid_over(env["kwargs"] or {}, given)
    if env_id != env["id"]:
        kwargs = {name: value for name, value in kwargs.items() if given.get(name, 0) is not None}
    env |= own | {"id": env_id, "kwargs": kwargs}
    return {key: value for key, value in config.items() if key != "test_env"} | {"env": env}


def without_test_settings(config: Config) -> Config:
    """Return the config without `test_env` and the test_only wrappers."""
    wrappers = {name: each for name, each in config["wrapper"].items() if not each.get("test_only")}
    return {key: value for key, value in config.items() if key != "test_env"} | {
        "wrapper": wrappers
    }


def wrappers_for_all(config: Config) -> list[Config]:
    """Return the wrappers that are meant for training and tests alike."""
    wrappers = config["wrapper"].values()
    return [each for each in wrappers if not (each.get("train_only") or each.get("test_only"))]


def _laid_over(below: Config, above: Config) -> Config:
    both = {
        key: _laid_over(below[key], value)
        for key, value in above.items()
        if isinstance(value, dict) and isinstance(below.get(key), dict) and "_target_" not in value
    }
    return below | above | both

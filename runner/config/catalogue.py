"""The policies that conf/ offers."""

from runner.config import sources
from runner.config.compose import compose
from runner.config.targets import locate
from runner.errors import UsageError
from runner.policies.base import Policy


def known_policies() -> dict[str, type[Policy]]:
    found = {}
    for name in sources.options("policy"):
        try:
            found[name] = locate(compose([f"policy={name}"]).config["policy"], "policy")
        except UsageError:
            continue  # a broken file gets its own message when it is chosen
    return found

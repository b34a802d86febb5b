"""The packages whose env ids the runner knows by sight. Configs use it: it needs no Gymnasium."""

import re
from typing import NamedTuple

# The games that have ids from before the namespace ALE/.
_OLDER_GAMES = """
Adventure AirRaid Alien Amidar Assault Asterix Asteroids Atlantis BankHeist BattleZone BeamRider
Berzerk Bowling Boxing Breakout Carnival Centipede ChopperCommand CrazyClimber Defender DemonAttack
DoubleDunk ElevatorAction Enduro FishingDerby Freeway Frostbite Gopher Gravitar Hero IceHockey
Jamesbond JourneyEscape Kangaroo Krull KungFuMaster MontezumaRevenge MsPacman NameThisGame Phoenix
Pitfall Pong Pooyan PrivateEye Qbert Riverraid RoadRunner Robotank Seaquest Skiing Solaris
SpaceInvaders StarGunner Tennis TimePilot Tutankham UpNDown Venture VideoPinball WizardOfWor
YarsRevenge Zaxxon
"""
_OLDER_ATARI = rf"({'|'.join(_OLDER_GAMES.split())})(NoFrameskip|Deterministic)?-v[04]$"
_ROADS = "exit|highway|intersection|lane-keeping|merge|parking|racetrack|random-road|roundabout"
_ROBOTS = (
    r"AdroitHand|(Ant|Point)Maze_|Fetch(PickAndPlace|Push|Reach|Slide)|FrankaKitchen"
    r"|Hand(Manipulate|Reach)"
)
# By the namespace of their ids.
_GAME_PACKAGES = dict.fromkeys(("atari", "butterfly", "classic", "sisl"), "pettingzoo") | {
    "mpe": "mpe2"
}


class Package(NamedTuple):
    """A package of envs."""

    family: str  # its file in conf/env/family/, and the name of its presets
    ids: str  # a pattern for the start of its ids
    modules: tuple[str, ...]  # importing these registers them
    extra: str

    def holds(self, module: str) -> bool:
        """Return whether a module is a part of it."""
        return module.partition(".")[0] in {each.partition(".")[0] for each in self.modules}


PACKAGES = (
    Package("atari", f"ALE/|{_OLDER_ATARI}", ("ale_py",), "atari"),
    Package("dm_control", "dm_control/", ("dm_control", "shimmy"), "dm-control"),
    Package("highway", rf"({_ROADS}|two-way|u-turn)-([\w-]+-)?v\d", ("highway_env",), "highway"),
    Package("minatar", "MinAtar/", ("minatar",), "minatar"),
    Package("minigrid", "MiniGrid-|BabyAI-", ("minigrid",), "minigrid"),
    Package("popgym", "popgym-", ("popgym",), "popgym"),
    Package("robotics", _ROBOTS, ("gymnasium_robotics",), "robotics"),
    Package("vizdoom", "Vizdoom", ("vizdoom.gymnasium_wrapper",), "vizdoom"),
)


def package_of(name: str) -> Package | None:
    """Return the package that has ids like this one, which is given without any `module:`."""
    return next((each for each in PACKAGES if re.match(each.ids, name)), None)


def game_package_of(env_id: str) -> str | None:
    """Return pettingzoo or mpe2, if an id, with or without `module:`, is like one of theirs."""
    module, _, name = env_id.rpartition(":")
    if module:
        return module if module in _GAME_PACKAGES.values() else None
    return _GAME_PACKAGES.get(name.rpartition("/")[0])


def module_of(entry_point: object) -> str:
    """Return the module of a registered env's entry point, which is empty if it has none."""
    if isinstance(entry_point, str):
        return entry_point.partition(":")[0]
    return getattr(getattr(entry_point, "func", entry_point), "__module__", None) or ""

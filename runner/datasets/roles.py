"""Which columns are which: as the user says in `columns`, and otherwise by their names."""

import fnmatch
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from runner.core.errors import UsageError, suggest
from runner.datasets.array_files import ArrayFile, Clock
from runner.datasets.limits import DataError, listed
from runner.datasets.tables import Table

Columns: TypeAlias = Mapping[str, str | Sequence[str] | bool | None]
Roles: TypeAlias = dict[str, list[str]]  # names of arrays, or of groups of them

_NAMES = {
    "obs": "observations obs observation states state s",
    "action": "actions action acts act a",
    "reward": "rewards reward rews rew r",
    "next_obs": "",  # the observations' names, with one of _NEXT
    "terminated": "terminals terminated terminal terminations termination is_terminal",
    "truncated": "timeouts truncated timeout truncations truncation time_limit_truncated",
    "done": "episode_terminals dones done is_last is_done",
    "start": "episode_starts episode_start is_first",
    "episode": "episode_id episode episode_ids episode_index episode_idx episode_number "
    "episode_num eps_id ep_id ep trajectory_id trajectory traj_id traj",
    "step": "step step_id step_index step_idx step_number timestep time_step frame_index t",
    "time": "time timestamp time_stamp datetime date_time time_s time_ms date",
    "ignore": "",
}
EVERY_END = "terminated=true"  # stands among the given roles if each episode's end is terminal
_ENVS = ("env_id", "env_index", "env_idx", "worker_id", "agent_id")  # each counts its own episodes
_NEXT = frozenset(("next", "new", "prime", "tp1"))
_STATES = frozenset(("obs", "state", "s"))
_SAME = {"observations": "obs", "observation": "obs", "states": "state"}
_OURS = ("obs", "action", "reward", "terminated", "truncated", "next_obs")
_SINGLE = ("reward", "step", "time")
_DAYS = ("date", "day", "datum")


def plain(name: str) -> str:
    """Return a name without its case and punctuation: Next Obs[0] is next_obs_0."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d+\W*$)", "_", name)
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def override(role: str, names: Sequence[str]) -> str:
    """Return the words that give these columns a role, as a shell and Hydra take them."""
    words = [n if re.fullmatch(r"[A-Za-z_][\w/.-]*", n, re.ASCII) else plain(n) for n in names]
    words = [word if re.fullmatch(r"[A-Za-z_][!-~]*", word) else f'"{word}"' for word in words]
    if len(words) == 1 and '"' not in words[0]:
        return f"+columns.{role}={words[0]}"
    return f"'+columns.{role}=[{','.join(words)}]'"


def checked(columns: Columns | None) -> Roles:
    """Return the user's `columns` with a list of names for each role."""
    if not isinstance(columns, Mapping | None):
        raise UsageError("columns names each role's columns, as in +columns.reward=profit.")
    given: Roles = {}
    for role, value in (columns or {}).items():
        if role not in _NAMES:
            known = next((key for key, names in _NAMES.items() if role in names.split()), role)
            raise UsageError(
                f"columns.{role} is not a setting. {suggest(str(known), _NAMES, 'columns.')}"
            )
        names = list(value) if isinstance(value, list | tuple) else [value]
        if value is None:
            continue
        if role == "terminated" and value is True:
            given[EVERY_END], names = [], []
        if not all(isinstance(name, str | int | float) for name in names):
            raise UsageError(f"columns.{role}={value}: it should be a name, or a list of names.")
        given[role] = [str(name) for name in names]
    return given


def assign(source: ArrayFile, given: Roles) -> Roles:
    """Return the columns of each role that has any, or that the user has given none."""
    finder = _Finder(source)
    roles = {role: finder.named(role, names) for role, names in given.items() if role != "obs"}
    roles = {r: names for r, names in source.roles().items() if not _all(roles) & {*names}} | roles
    for role in [role for role in _NAMES if role not in {*roles, "obs", "next_obs", "ignore"}]:
        found = finder.usual(role, _all(roles))
        if role in ("done", "start", "episode", "step"):
            found = [name for name in found if _is_per_step(source, name, roles)]
        if found:
            roles[role] = found
    if "obs" in given:
        # A step that is asked for by name is observed. One that only a * matches is not.
        roles["obs"] = finder.named("obs", given["obs"], _all(roles))
    else:
        roles["obs"] = finder.usual("obs", _all(roles))
    if "episode" not in given:
        envs = [name for key in _ENVS for name in finder.by_plain.get(key, ())]
        if envs := [n for n in envs if n not in _all(roles) and _is_per_step(source, n, roles)]:
            roles["episode"] = envs + roles.get("episode", [])
    if "time" not in given and _clocks(source, roles) == ["time of day"]:
        days = [name for key in _DAYS for name in finder.by_plain.get(key, ())]
        roles["time"][:0] = [name for name in days if source.clock(name) == "date"][:1]
    _check_complete(source, roles)
    if following := finder.following(roles):
        roles["next_obs"] = following
    return {role: roles[role] for role in _NAMES if role in roles}


def names_episodes(source: ArrayFile, roles: Roles) -> bool:
    """Return whether each row's episode is known. An env's id alone does not tell it."""
    own_ids = any(plain(name) not in _ENVS for name in roles.get("episode", ()))
    return own_ids or source.episodes() is not None


def unused(source: ArrayFile, roles: Roles) -> list[str]:
    """Return the arrays that have no role."""
    taken = {name for each in _all(roles) for name in source.within(each)}
    return [name for name in source.names if name not in taken]


def _all(roles: Roles) -> set[str]:
    return {name for names in roles.values() for name in names}


def _clocks(source: ArrayFile, roles: Roles) -> list[Clock | None]:
    return [source.clock(name) for name in roles.get("time", ())]


def _is_per_step(source: ArrayFile, name: str, roles: Roles) -> bool:
    """Beside its steps, a file of arrays may have a note such as env_id or step."""
    if isinstance(source, Table) or not roles.get("action") or name not in source.names:
        return name in source.names
    length = source.column(source.within(roles["action"][0])[0]).shape[0]
    try:
        shape = source.column(name).shape
    except DataError:
        return False
    return shape[0] == length and math.prod(shape[1:]) == 1


def _check_complete(source: ArrayFile, roles: Roles) -> None:
    lacking = [role for role in ("obs", "action") if not roles.get(role)]
    lacking += ["reward"] * ("reward" not in roles)
    if lacking:
        cures = []
        for role in lacking:
            starts = tuple(f"{word}_" for word in _NAMES[role].split() if len(word) > 1)
            free = [n for n in unused(source, roles) if plain(n).startswith(starts)]
            free = [name for name in free if not _NEXT & set(plain(name).split("_"))]
            some = ["NAME"] * (1 + (role == "obs"))
            fitting = 0 < len(free) <= (1 if role == "reward" else 12)
            cures.append(override(role, free if fitting else some))
        usual = ", ".join(_NAMES[role].split()[0] for role in lacking)
        none = " If there are no rewards, add '+columns.reward=[]'." * ("reward" in lacking)
        raise DataError(
            f"it has {'no field' if len(lacking) == 1 else 'none of the fields'} {usual}. Its "
            f"fields are: {listed(source.names)}. Say which is which: {' '.join(cures)}{none}"
        )
    for role in _SINGLE:
        is_pair = role == "time" and _clocks(source, roles) == ["date", "time of day"]
        if len(roles.get(role, ())) > 1 and not is_pair:
            raise DataError(f"columns.{role} takes one column, and not {listed(roles[role])}.")


def _without_next(name: str) -> tuple[str, bool]:
    """Return what a name has in common with that of its next value, and which of them it is."""
    words = plain(name).split("_")
    words = [_SAME.get(word, word) for word in words]
    marks = _NEXT if _STATES & set(words) else {"next"}  # new_cases does not follow cases
    rest = [word for word in words if word not in marks]
    return "_".join(rest), len(rest) < len(words)


def _in_number_order(names: Iterable[str]) -> list[str]:
    """Sort names that differ only in their numbers, so that obs_10 follows obs_9."""
    names = list(names)
    if len({re.sub(r"\d+", "", name) for name in names}) > 1:
        return names
    return sorted(names, key=lambda name: [int(n) for n in re.findall(r"\d{1,18}", name)])


class _Finder:
    """Looks up a file's arrays and groups by name."""

    def __init__(self, source: ArrayFile) -> None:
        self._source = source
        tops = dict.fromkeys(name.partition("/")[0] for name in source.names if "/" in name)
        self._names = [*source.names, *(tops if source.has_groups else ())]
        self.by_plain, self._numbered = defaultdict(list), defaultdict(list)
        for name in dict.fromkeys(self._names):
            self.by_plain[key := plain(name)].append(name)
            if match := re.fullmatch(r"(.+)_(\d{1,9})", key):
                self._numbered[match[1]].append((int(match[2]), name))
        d4rl = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")
        counts = [sum(name in source for name in names) for names in (_OURS, d4rl)]
        self._ours_first = counts[0] > counts[1]

    def usual(self, role: str, taken: set[str]) -> list[str]:
        """Return the columns that have one of the role's usual names."""
        if role == "time" and not isinstance(self._source, Table):
            return []  # arrays are saved in order
        for key in [role] * (self._ours_first and role in _OURS) + _NAMES[role].split():
            found = [name for name in self.by_plain.get(key, ()) if name not in taken]
            if role not in ("obs", "action"):
                found = [name for name in found if name in self._source.names]
            elif not found and isinstance(self._source, Table):
                found = [name for name in self._in_sequence(key, role) if name not in taken]
                if found:
                    return found
            if len(found) > 1 and key not in found:
                raise DataError(
                    f"it has both {listed(found)}. Choose one: {override(role, found[:1])}"
                )
            if found:
                return [key] if key in found else found
        return []

    def _in_sequence(self, stem: str, role: str) -> list[str]:
        pairs = sorted(self._numbered.get(stem, ()))
        first = min(pairs[0][0], 1) if pairs else 0
        if [number for number, _ in pairs] != list(range(first, first + len(pairs))):
            raise DataError(
                f"the numbers of {listed(name for _, name in pairs)} skip or repeat one. If no "
                f"column is missing, add '+columns.{role}={stem}_*'"
            )
        return [name for _, name in pairs]

    def named(self, role: str, patterns: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
        """Return the columns that the user's names and patterns stand for."""
        found = []
        for pattern in patterns:
            if pattern in self._source:
                matches = [pattern]
            elif "*" in pattern:
                matches = self._matching(pattern, role, set(taken))
            else:
                key = plain(pattern)
                matches = self.by_plain.get(key) or self._in_sequence(key, role)
            if role not in ("obs", "action", "next_obs"):
                matches = [name for each in matches for name in self._source.within(each)]
            if not matches:
                raise DataError(
                    f"columns.{role} names {pattern}, which it lacks. Its fields are: "
                    f"{listed(self._source.names)}."
                )
            found += matches
        return list(dict.fromkeys(found))

    def _matching(self, pattern: str, role: str, taken: set[str]) -> list[str]:
        wild = pattern.lower().replace("[", "[[]").replace("?", "[?]")
        names = [
            name
            for name in self._source.names
            if name not in taken
            and any(fnmatch.fnmatchcase(form, wild) for form in (name.lower(), plain(name)))
        ]
        if role == "obs":  # obs* also matches obs_next_0
            keys = {name: _without_next(name) for name in names}
            present = {key for key, is_next in keys.values() if not is_next}
            names = [n for n, (key, is_next) in keys.items() if not (is_next and key in present)]
        return _in_number_order(names)

    def following(self, roles: Roles) -> list[str]:
        """Return the columns of the next observations, in the order of the observations'."""
        keys = [_without_next(name)[0] for name in roles["obs"]]
        if "next_obs" in roles:
            own = {_without_next(name)[0]: name for name in roles["next_obs"]}
            paired = sorted(own) == sorted(keys) and len(own) == len(roles["next_obs"])
            return [own[key] for key in keys] if paired else roles["next_obs"]
        taken, present, later = _all(roles), set(), {}
        for name in reversed(self._names):
            key, is_next = _without_next(name)
            if not is_next:
                present.add(key)
            elif name not in taken:
                later[key] = name
        if all(key in later for key in keys):
            return [later[key] for key in keys]
        stray = [
            name
            for key, name in reversed(later.items())
            if key in keys or (key not in present and key.split("_")[0] in _STATES)
        ]
        stray += [n for n in ("obs2", "s2") if n in self._source and n[:-1] in roles["obs"]]
        if stray := [name for name in stray if name not in taken]:
            raise DataError(
                f"{listed(stray, 8)} may be next observations, but their names do not pair up with "
                f"{listed(roles['obs'], 8)}. Add +columns.next_obs=NAMES, or "
                "'+columns.next_obs=[]' to take them from the rows that follow."
            )
        return []

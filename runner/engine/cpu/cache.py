"""Builds generated C++ into libraries, kept in the user's cache folder.

An entry is named by a hash of its source, the flags, and the compiler's own account of itself
and of this processor. So whatever changes the code also changes the name.
"""

import ctypes
import functools
import hashlib
import logging
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs
from filelock import FileLock

from runner.core.files import replacing, write_text

log = logging.getLogger(__name__)

_KERNELS = Path(__file__).with_name("kernels")
# Each builds on those before.
_HEADERS = ("elementwise.h", "team.h", "vectors.h", "sparse.h", "product.h", "windows.h")
# No -ffast-math: NaNs must come through, and sums must keep their order.
_FLAGS = (
    *("-std=c++17", "-O2", "-ftree-vectorize", "-fopenmp-simd", "-ffp-contract=fast"),
    *("-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing", "-fno-exceptions", "-fPIC"),
    "-fwrapv",  # integers overflow as torch's do
)
_X86 = ("-march=native", "-mprefer-vector-width=512")


class CompilerError(Exception):
    """There is no C++ compiler, or it failed."""


def cache_folder() -> Path:
    """Return where built graphs are kept."""
    root = os.environ.get("RUNNER_CACHE_DIR") or platformdirs.user_cache_dir("runner")
    return Path(root).absolute() / "graphs"


def _compiler() -> tuple[str, ...]:
    named = os.environ.get("CXX")
    for name, *options in [shlex.split(named)] if named else [["g++"], ["clang++"]]:
        if path := shutil.which(name):
            target = _X86 if platform.machine() in ("x86_64", "AMD64") else ("-mcpu=native",)
            # The user's options come last, so that CXX can name another target.
            return (path, *_FLAGS, *target, *options)
    raise CompilerError(f"there is no C++ compiler ({named or 'g++ or clang++'} was not found)")


def _run(command: list[str], source: str) -> str:
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        raise CompilerError(f"{command[0]} failed: {errors[0] if errors else done.stderr.strip()}")
    return done.stdout


@functools.cache
def _identity(compiler: tuple[str, ...]) -> str:
    """The predefined macros name the compiler's version and each instruction set in use."""
    macros = _run([*compiler, "-dM", "-E", "-x", "c++", "-"], "#include <limits.h>\n")
    return "\n".join([*compiler, *sorted(macros.splitlines())])


def prelude() -> str:
    """Return the C++ that generated code builds on. It includes no large header, to build fast."""
    return "".join((_KERNELS / name).read_text("utf-8") for name in _HEADERS)


def toolchain() -> str:
    """Return a short name for all that the compiled numbers depend on, beside the source."""
    return _digest((_identity(_compiler()) + prelude()).encode())[:16]


class Library:
    """The shared library of one C++ source, built when it is first needed."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._path = cache_folder() / f"{_digest((toolchain() + source).encode())[:32]}.so"
        self._checksum = self._path.with_suffix(".sha256")

    def is_built(self) -> bool:
        """Return whether the cache has it, with a sound checksum.

        A damaged one could crash Python.
        """
        try:
            return self._checksum.read_bytes() == _digest(self._path.read_bytes()).encode()
        except OSError:
            return False

    def load(self) -> ctypes.CDLL:
        """Return the library, after building it if need be."""
        try:
            if not self.is_built():
                self._build()
            return ctypes.CDLL(str(self._path))
        except OSError as error:
            _warn_once(f"The cache is not usable ({error.strerror}). RUNNER_CACHE_DIR moves it.")
        # The state of the cache must not decide which engine runs, and so what is learned.
        try:
            with tempfile.TemporaryDirectory() as folder:
                self._compile(Path(folder, self._path.name))
                return ctypes.CDLL(str(Path(folder, self._path.name)))
        except OSError as error:
            raise CompilerError(f"no folder can hold the compiled code ({error})") from error

    def _compile(self, output: Path) -> None:
        command = [*_compiler(), "-shared", "-x", "c++", "-", "-o", str(output), "-lm", "-pthread"]
        _run(command, prelude() + self._source)

    def _build(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._path.with_suffix(".lock")):
            if self.is_built():  # by another job, while this one waited
                return
            with replacing(self._path) as partial:
                self._compile(partial)
            write_text(self._checksum, _digest(self._path.read_bytes()))


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

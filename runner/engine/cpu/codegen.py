"""Writes each node as a C++ function whose sizes and strides are constants."""

from collections.abc import Sequence

from runner.engine.cpu import elementwise, products
from runner.engine.cpu.loops import Kernel
from runner.engine.program import C_TYPES, Convolution, Fused, Indexed, Matmul, Node, Reduce
from runner.engine.views import View


class CppSource:
    """One translation unit. Nodes with the same code share a function, which keeps builds short.

    An entry takes `at`: the addresses of the threads' Team, of the arena, and of `outside`.
    """

    def __init__(self, offsets: dict[int, int]) -> None:
        self._offsets = offsets
        self._kernels: dict[str, str] = {}
        self._entries: list[str] = []
        self.outside: list[int] = []

    def add_entry(self, nodes: Sequence[Node]) -> str:
        """Add `int NAME(char** at)`, which returns nonzero if an index was out of range."""
        name = f"run{len(self._entries)}"
        calls = "\n".join(f"  failed |= {self._call(node)};" for node in nodes)
        head = f'extern "C" int {name}(char** at) {{\n  FlushDenormals flush;\n  int failed = 0;'
        self._entries.append(f"{head}\n{calls}\n  return failed;\n}}")
        return name

    def text(self) -> str:
        """Return the C++."""
        kernels = (f"KERNEL int {name}{code}" for code, name in self._kernels.items())
        return "\n".join([*kernels, *self._entries]) + "\n"

    def _call(self, node: Node) -> str:
        views, body, units = _kernel(node)
        parameters = [f"{C_TYPES[view.dtype]}* __restrict p{n}" for n, view in enumerate(views)]
        code = f"({', '.join([*parameters, 'long begin', 'long end'])}) {{\n{body}\nreturn 0;\n}}"
        name = self._kernels.setdefault(code, f"kernel{len(self._kernels)}")
        call = f"{name}({''.join(f'{self._address(view)}, ' for view in views)}"
        if units == 1:
            return f"{call}0, 1)"
        return f"share(at, {units}, [](char** at, long begin, long end) {{ {call}begin, end); }})"

    def _address(self, view: View) -> str:
        if view.storage in self._offsets:
            start = f"at[1] + {self._offsets[view.storage]}"
        else:
            if view.storage not in self.outside:
                self.outside.append(view.storage)
            start = f"at[{2 + self.outside.index(view.storage)}]"
        return f"({C_TYPES[view.dtype]}*)({start}) + {view.offset}"


def _kernel(node: Node) -> Kernel:
    match node:
        case Fused():
            return elementwise.fused(node)
        case Reduce():
            return elementwise.reduce(node)
        case Indexed():
            return elementwise.indexed(node)
        case Matmul():
            return products.matmul(node)
        case Convolution():
            return products.convolution(node)
    raise TypeError(f"{type(node).__name__} has no C++ form")

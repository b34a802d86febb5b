"""A function on a GPU, as one CUDA graph."""

from collections.abc import Callable

import torch

from runner.core import ranks
from runner.engine.program import Program, UntraceableError
from runner.engine.trace import trace


def capture_on_cuda(function: Callable[[], None], program: Program) -> Callable[[], None]:
    """Capture the function as a CUDA graph, and return what replays it."""
    if any(storage.device.type != "cuda" for storage in program.outside.values()):
        raise UntraceableError("it uses a tensor that is not on the GPU")
    usual, stream = torch.cuda.current_stream(), torch.cuda.Stream()
    stream.wait_stream(usual)
    with torch.cuda.stream(stream):
        trace(function)  # a warm-up on the capturing stream, which changes nothing
    usual.wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    ranks.release_before_leaving(graph)
    for generator in program.generators:
        graph.register_generator_state(generator)
    try:
        with torch.cuda.graph(graph, stream=stream):
            function()
    except RuntimeError as error:
        cause = str(error.__context__ or error).partition("\n")[0]
        raise UntraceableError(f"CUDA could not capture it: {cause}") from error
    finally:
        torch.cuda.set_stream(usual)  # a capture that fails leaves its own stream current
    return graph.replay

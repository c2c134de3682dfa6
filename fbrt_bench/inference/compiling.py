"""torch.compile for functions whose every shape is fixed."""

from collections.abc import Callable

import torch
import torch._inductor.config

from fbrt_bench.inference.graphs import NotReplayableError

BACKEND = "inductor"
_UNLIMITED = 2**20


def compile_static[**P, T](function: Callable[P, T], *, whole: bool = True) -> Callable[P, T]:
    """A function that is compiled for each network and shape; as one graph, if `whole`."""
    compiled = torch.compile(function, backend=BACKEND, fullgraph=whole, dynamic=False)
    # Past its limit of 8, torch would run a suite's later rows uncompiled, and only warn.
    limits = {"recompile_limit": _UNLIMITED, "accumulated_recompile_limit": _UNLIMITED}

    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            with torch._dynamo.config.patch(limits):
                return compiled(*args, **kwargs)
        except torch._dynamo.exc.TorchDynamoException as error:
            raise NotReplayableError(
                f"torch.compile gave up: {str(error).strip().splitlines()[0]}"
            ) from error

    return run

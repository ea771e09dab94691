"""This module defines a body that leaves the choice between the CPU's kernels and portable code to each call."""

from collections.abc import Callable
from typing import Any

from gpuclust._data.block import Block
from gpuclust._kernels.request import Request

_FACTORIES = ("reassigner", "reduced_distances_to")
"""These primitives return a function, which does the work."""
_IN_RADIUS = ("within", "count_within")


class LateChoice:
    """This offers the functions of `Body`. It passes each call to `run`, which is the router's `run_on_body`.

    A long loop can thus start on portable code and finish on kernels.
    """

    ADAPTS_ITS_SCREEN = True

    def __init__(self, run: Callable[..., Any], request: Request, loaded: bool) -> None:
        self._run, self._request = run, request
        self.FUSED = loaded
        """This says whether the request's kernel had already run in this process."""
        self.compiled: dict[str, Callable[..., Any]] = {}
        """These are the functions of the CPU's body that have answered a call made through this one."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def call(block: Block, *args: Any) -> Any:
            request = self._request._replace(in_radius=True) if name in _IN_RADIUS else self._request

            def job(body: Any) -> Any:
                result = getattr(body, name)(block, *args)
                if body.FUSED:
                    self.compiled[name] = getattr(body, name)
                return result

            return self._run(block, request, job)

        def make(block: Block, *args: Any) -> Callable[..., Any]:
            made: dict[bool, Callable[..., Any]] = {}

            def apply(body: Any, later_args: tuple[Any, ...]) -> Any:
                # A function that fails is dropped, since a missing kernel may leave its state half updated.
                function = made.get(body.FUSED) or getattr(body, name)(block, *args)
                try:
                    result = function(*later_args)
                except BaseException:
                    made.pop(body.FUSED, None)
                    raise
                made[body.FUSED] = function
                return result

            return lambda *later_args: self._run(block, self._request, lambda body: apply(body, later_args))

        return make if name in _FACTORIES else call

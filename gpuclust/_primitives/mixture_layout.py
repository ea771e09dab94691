"""Several mixtures side by side, so that one pass and one M-step advance them all."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from gpuclust._backend.arrays import Array
from gpuclust._kernels.gaussians import Components
from gpuclust._primitives.fit_layout import FitLayout


class MixtureLayout(FitLayout):
    """Where each of several mixtures lies in stacked components and moments."""

    @cached_property
    def edges(self) -> Array:
        return self.backend.indices(accumulate(self.sizes, initial=0))

    def stack_components(self, mixtures: Sequence[Components]) -> Components:
        _, *fields = zip(*(vars(mixture).values() for mixture in mixtures), strict=True)
        return Components(self.backend.xp, *map(self.stack, fields))

    def keeping(self, fits: Sequence[int], stacked: Components) -> tuple["MixtureLayout", Components]:
        """Stack only the listed mixtures. Unlike joining them, that takes a few launches however many they are."""
        xp, spans = self.backend.xp, [self.spans[fit] for fit in fits]
        kept = self.backend.indices(component for span in spans for component in range(span.start, span.stop))
        _, *fields = vars(stacked).values()
        layout = MixtureLayout(self.backend, tuple(self.sizes[fit] for fit in fits))
        return layout, Components(xp, *(xp.take(field, kept, axis=0) for field in fields))

    def unstack_components(self, stacked: Components) -> list[Components]:
        return [stacked] if len(self.sizes) == 1 else [stacked[span] for span in self.spans]

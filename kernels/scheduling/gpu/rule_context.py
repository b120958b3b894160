"""What the rule for one stage may decide, and within which limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from refcomp.kernels.scheduling.choices import Choices, Option
from refcomp.runtime.devices.device import Limits

BUSY = 1 << 17  # about how many threads a large GPU needs, to have work for all its cores
_BLOCK_THREADS = 256


@dataclass(frozen=True)
class Launching:
    """`number` tells this stage's choices from those of the others."""

    choices: Choices
    limits: Limits
    number: int

    def choose(self, what: str, options: Sequence[Option]) -> Option:
        return self.choices.choose(f"{self.number}.{what}", options)

    @property
    def most_threads(self) -> int:
        """In a block whose threads all lie along one axis."""
        return min(self.limits.threads, self.limits.extents[3])

    @property
    def usual_threads(self) -> int:
        """A power of two."""
        return 1 << min(_BLOCK_THREADS, self.most_threads).bit_length() - 1

    def block_threads(self) -> int:
        others = [count for count in (128, 64, 32, 512, 1024) if count <= self.most_threads]
        return self.choose("threads", [self.usual_threads, *others])

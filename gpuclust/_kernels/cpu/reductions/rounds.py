"""This module schedules work that meets each pair of rows once, and updates both rows without a race.

The rows are cut into groups, and in round r group g meets group g ^ r. Each group meets itself in round 0 and every
other group in one later round, nearest numbers first. No group is in two pairs of a round, so threads share nothing.
"""

from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.launch import round_up

ONE_WAY = -1
"""This stands in for a round's number when the points are not the rows, and each group of them meets all the rows."""
FROM_ROWS = 1024
"""With fewer rows than this, starting the rounds costs more than they save."""
_LEAST_GROUPS = 16  # Round 0 meets its pairs twice, which wastes one part in this many.


def plan_rounds(n_rows: int, largest_group: int, multiple: int) -> tuple[int, int]:
    """Choose the size of a group, as a multiple of `multiple`, and count the rounds."""
    n_groups = _power_of_two(max(-(-n_rows // largest_group), _LEAST_GROUPS))
    group_size = round_up(-(-n_rows // n_groups), multiple)
    return group_size, _power_of_two(-(-n_rows // group_size))


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


@inlined
def partner_span(group: int, round_number: int, group_size: int, stop: int) -> tuple[int, int]:
    """Return the range, up to `stop`, that a group meets in a round. It is empty if the pair is its partner's work."""
    partner = group ^ round_number
    return partner * group_size, min((partner + 1) * group_size, stop) if partner >= group else 0

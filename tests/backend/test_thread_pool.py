"""The thread pool keeps results in order, and its tasks may use it too."""

from gpuclust._backend.threads import ordered_map


def test_a_task_may_share_out_work_itself():
    def inner(outer):
        return sum(ordered_map(lambda item: item * outer, range(4), 2))

    assert list(ordered_map(inner, range(6), 2)) == [0, 6, 12, 18, 24, 30]

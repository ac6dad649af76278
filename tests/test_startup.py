import gc
import weakref

import pytest

from batchner.startup import collection_paused


@pytest.mark.parametrize("is_enabled", [False, True])
def test_a_pause_leaves_the_collector_as_the_host_set_it(is_enabled):
    if not is_enabled:
        gc.disable()
    try:
        with pytest.raises(ImportError), collection_paused():
            assert not gc.isenabled()
            raise ImportError
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_the_garbage_of_a_pause_does_not_outlast_it():
    with collection_paused():
        cycle = lambda: None  # noqa: E731
        cycle.itself, alive = cycle, weakref.ref(cycle)
        del cycle
    assert alive() is None

import gc

import pytest

from batchner.startup import collection_paused


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("is_enabled", [False, True])
def test_a_pause_leaves_the_collector_as_the_host_set_it(is_enabled, is_frozen):
    kept = []
    try:
        if not is_enabled:
            gc.disable()
        if is_frozen:
            gc.freeze()
        with pytest.raises(ImportError), collection_paused():
            assert not gc.isenabled()
            raise ImportError
        assert gc.isenabled() == is_enabled
        assert any(each is kept for each in gc.get_objects()) != is_frozen
    finally:
        gc.unfreeze()
        gc.enable()

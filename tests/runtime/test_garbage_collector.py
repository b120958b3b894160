import gc

import pytest

from refcomp.runtime.garbage_collector import collecting_seldom


@pytest.mark.parametrize(("own", "inside"), [(500, 100_000), (0, 0), (10**6, 10**6)])
def test_the_programs_own_threshold_comes_back_and_is_never_lowered(own, inside):
    usual = gc.get_threshold()
    gc.set_threshold(own)
    try:
        with pytest.raises(ZeroDivisionError), collecting_seldom():
            with collecting_seldom():
                pass
            assert gc.get_threshold()[0] == inside
            raise ZeroDivisionError
        assert gc.get_threshold() == (own, *usual[1:])
    finally:
        gc.set_threshold(*usual)

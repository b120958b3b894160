import pytest

from refcomp.lowering.target_kinds import KINDS, resolved


@pytest.mark.parametrize("traits", KINDS.values(), ids=KINDS)
def test_all_that_the_table_names_exists(traits):
    assert callable(resolved(traits.build))
    if traits.is_native:
        compiler = resolved(traits.compiler)
        assert all(map(callable, [resolved(traits.write), compiler.compile_all, compiler.settings]))

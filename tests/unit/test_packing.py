import hiredis
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_kv.transport.packing import pack_command

arguments = st.one_of(
    st.text(),
    st.integers(),
    st.floats(),
    st.binary().map(memoryview),
    st.integers(0, 2000).map(bytes),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(arguments, min_size=1).map(tuple))
def test_commands_are_packed_as_hiredis_packs_them(args):
    assert pack_command(args) == hiredis.pack_command(args)


@pytest.mark.parametrize("argument", [None, True, [1]])
def test_an_argument_of_another_type_is_named(argument):
    with pytest.raises(TypeError, match=f"not {type(argument).__name__}"):
        pack_command(("SET", "k", argument))

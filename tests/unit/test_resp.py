import math
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from kvserver.resp.errors import ProtocolError
from kvserver.resp.numbers import format_float, to_float
from kvserver.resp.parser import RequestParser
from kvserver.resp.text import quote, split_words
from support.wire import encode

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
requests = st.lists(st.lists(st.binary(max_size=150), min_size=1, max_size=12), max_size=6)
fragments = st.sampled_from(
    [b"*", b"$", b"\r\n", b"\r", b"\n", b"-", b"0", b"1", b"12", b'"', b" "]
)


def parse(data, step):
    parser, results = RequestParser(), []
    try:
        for start in range(0, len(data), step):
            parser.feed(data[start : start + step])
            results += iter(parser.next_request, None)
    except ProtocolError as error:
        results.append(str(error))
    return results, parser.request_end


@seeded
@given(requests, st.integers(1, 200))
def test_requests_survive_being_cut_anywhere(commands, step):
    data = b"".join(encode(*command) for command in commands)
    assert parse(data, step) == (commands, len(data))


@seeded
@given(st.lists(st.integers(16_380, 70_000), min_size=1, max_size=3), st.integers(900, 40_000))
def test_so_do_large_values(sizes, step):
    commands = [[b"SET", random.Random(size).randbytes(size), b"", b"x"] for size in sizes]
    data = b"".join(encode(*command) for command in commands)
    for cut in step, len(encode(*commands[0][:2])) - step % 4:
        assert parse(data, cut) == (commands, len(data))


@settings(seeded, max_examples=1000)
@given(st.lists(fragments | st.binary(max_size=3), max_size=30).map(b"".join))
def test_any_input_parses_the_same_whole_or_byte_by_byte(data):
    assert parse(data, 1) == parse(data, 1000)


@seeded
@given(st.lists(st.binary()))
def test_quoted_words_read_back(words):
    assert split_words(" ".join(map(quote, words)).encode()) == words


@seeded
@given(st.floats(allow_nan=False))
def test_printed_floats_read_back(number):
    read = to_float(format_float(number))
    assert (read, math.copysign(1, read)) == (number, math.copysign(1, number))

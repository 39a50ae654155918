"""Scripts that run as Python, compared with the same server's Lua."""

import itertools
import random
from collections import Counter

import pytest

from support.lua_programs import Program
from support.servers import NO_PERSISTENCE, Server, wait_until

AT_ONCE = "--lua-translate-after", 0
ARGUMENTS = 1, "key", "2", "10 20", b"a\0b"


def counts(wire):
    stats = wire.info("stats")
    return int(stats["translated_script_runs"]), int(stats["translated_script_runs_given_up"])


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    """Checks a script's reply and its writes, and tells how it ran."""
    directory = tmp_path_factory.mktemp("translation")
    with (
        Server("kvserver", directory / "python", *NO_PERSISTENCE, *AT_ONCE) as python,
        Server("kvserver", directory / "lua", *NO_PERSISTENCE, "--lua-translate-after", -1) as lua,
        python.connect() as translated,
        lua.connect() as plain,
    ):
        scripts = itertools.count(1)

        def outcome(wire, script):
            wire.pipeline([["FLUSHALL"], ["CONFIG", "RESETSTAT"]])
            reply = wire.raw("EVAL", script, *ARGUMENTS)
            return reply, wire.pipeline([["GET", "n"], ["LRANGE", "log", 0, -1], ["DBSIZE"]])

        def run(script):
            if next(scripts) % 200 == 0:
                translated("SCRIPT", "FLUSH")  # It keeps only so many translations.
            assert outcome(translated, script) == outcome(plain, script), script
            assert counts(plain) == (0, 0)
            return {(1, 0): "translated", (1, 1): "gave up", (0, 0): "stayed"}[counts(translated)]

        yield run


def each_line(text):
    return pytest.mark.parametrize("script", [line.strip() for line in text.strip().splitlines()])


@each_line(r"""
    return
    return 3.99, 2
    return {1, -2.5, 'x', true, false}
    return {0 and 'zero is true', '' and 'so is this', {} and 'and this', not nil, not 0}
    return {false == 0, true == 1, redis.call('GET', 'n') == 0, ARGV[9] == false, '2' == 2}
    local a, b = {}, {} return {a == b, a == a, KEYS == KEYS}
    return {2 ^ 3 ^ 2, -2 ^ 2, 1 - 2 - 3, 1 .. 2 .. 3, #'abc' + 1, not 1 == 2, 1 < 2 == true}
    local n = ARGV[1] + 0 return {-n % 3, n % -3, '10' * ARGV[1], n / 3 .. '', 1e15 * n .. ''}
    return {ARGV[0] or 0, ARGV[-1] or 0, ARGV[1.5] or 0, ARGV['1'] or 0, ARGV[true] or 0}
    return {tonumber('1e2'), tonumber(false) or 'none', tonumber('-0') .. '', tonumber('007')}
    return {math.ceil(-0.5) .. '', math.floor(math.huge) > 0, math.max('3', 2), math.floor(-2.5)}
    return string.format('%d|%s|%.17g|%.0f|%s', -2.7, 'a', 0.1, 2.5, 1 / 3)
    return {string.sub('hello', 0), string.sub('hello', -9, -2), string.sub('hello', 3, -9)}
    return {string.match(ARGV[2], '(%d+) (%d+)')}
    return {string.match('a\n', 'a$') or 0, string.match('a\nb', '.*'), string.match('$', '%$')}
    local s = string.gmatch('1 22', '%d*') return {s(), s(), s(), s(), (s()) or 'end'}
    local function f() end local function g(a, b) return b, a end return {#{f()}, g(1, 2, 3)}
    local function f(n) if n == 0 then return 1 end return n * f(n - 1) end return f(10)
    local n = 1 local function f() n = 'changed' end f() return n == 1
    local n = 0 while n ~= 'x' do redis.call('RPUSH', 'log', n) n = 'x' end
    local n = 1 if n then local n = n + 1 redis.call('SET', 'n', n) end return n
    for i = 1, 100 do redis.call('RPUSH', 'log', i) end
    local a, b = 1, 2 a, b = b, a return {a, b}
    for i = 1, 3 do redis.call('RPUSH', 'log', i) i = i * 10 end
    local redis = redis local call = redis.call return call('SET', 'n', ARGV[3])
    return redis.call('RPUSH', 'log', 0.1, ARGV[1] * 0 * -1, 2 ^ 63, 1e17, unpack(ARGV, 2))
    redis.call('ZADD', 'z', 1.5, 'a') return redis.call('ZRANGE', 'z', 0, 0, 'WITHSCORES')
    return redis.call('SMISMEMBER', 's', 'a')[1] + #redis.call('TYPE', 's').ok
    return "é\t\"\\" .. '\'' --[==[ ]] ]==] .. '--' -- the end
""")
def test_a_translation_does_what_lua_does(compare, script):
    assert compare(script) == "translated"


@each_line(r"""
    return nil + 1
    return redis.call('LPUSH', 'n', 1)
    return redis.pcall('LPUSH', 'n', 1)
    return redis.call('NOSUCH')
    return redis.call('SET', 'n', {})
    return redis.call()
    return 1 / (ARGV[1] - 2) > 0
    return ARGV[1] < 3
    return 'a' < 'b'
    return tonumber('0x10') + tonumber(' 1 ')
    return ARGV[1].len and 1
    return #{1, nil, 3}
    local t = {ARGV[9], 2} return t[2]
    return {1, {2}}
    return {err = 'MY error'}
    return 2 ^ 63
    return 5.5 % (ARGV[1] + 0)
    return string.format('%s', ARGV[3])
    for i = 1, 1000 do redis.call('RPUSH', 'log', i) end
    local n = 0 for i = 1, 100 do n = n + i end return n
    for i = 1, 1e18 do return i end
    local n = 0 while n < 1000 do n = redis.call('INCR', 'n') end
    local function f(n) if n > 0 then return 1 + f(n - 1) end return 0 end return f(5000)
    local s = 'x' for i = 1, 22 do s = s .. s end return #s
    redis.call('SETRANGE', 'big', 2e6, 'x') return #redis.call('GET', 'big')
    local s = 'x' for i = 1, 18 do s = s .. s end return #string.format('%s', s)
""")
def test_lua_takes_over_and_repeats_no_write(compare, script):
    assert compare(f"redis.call('RPUSH', 'log', redis.call('INCR', 'n'))\n{script}") == "gave up"


@each_line(r"""
    local t = {} t[1] = 2 return t
    local t = {} t.a, t.b = 1, 2 return t.b
    for _, key in ipairs(KEYS) do return key end
    return ('x'):upper()
    return cjson.encode(ARGV)
    return missing
    n = 1
    return 0x10
    return '\65' .. [[b]]
    local a, b = 0, -0 return b .. ''
    local a, b = 0, -(not nil and 0) return b .. ''
    local a, b = 0, -(ARGV[1] and nil or 0) return b .. ''
    local a a, a = 1, 2 return a
    local f = ARGV[1] local a = f 'x' return 1
    local a = 1 local function f() a = 10 return 1 end return a + f()
    local function f() end local g = f g = 1 return g
    local redis = {call = string.gmatch('1 2', '(%d+) (%d+)')} return redis.call()
    local math = {floor = 1} return math.floor(2)
    return string.match('aab', 'a-b')
    return string.gmatch('^a', '^a')()
    return string.gmatch('x 111', '.?%d*%d*x')()
    return string.format('%5d', 1)
    redis.setresp(3) return redis.call('GET', 'n')
    return {1, a = 2}
""")
def test_other_scripts_stay_in_lua(compare, script):
    assert compare(script) == "stayed"


@pytest.mark.parametrize(
    "script",
    [
        "local n = 1 return " + "+".join("n" * 1000),
        "local n = 0 " + "for i = 1, 1 do " * 30 + "n = n + 1 " + "end " * 30 + "return n",
        "return " + "(" * 190 + "-ARGV[1]" + ")" * 190,
        "return 1 --" + "x" * 9000,
    ],
    ids=["a long sum", "deep loops", "deep parentheses", "a long source"],
)
def test_a_script_too_large_for_python_still_runs(compare, script):
    assert compare(script) != "gave up"


def test_a_short_script_with_a_long_translation_stays_in_lua(compare):
    assert compare(f"local function f({','.join('a' * 190)}) end {'f()' * 100}") == "stayed"


def test_a_pattern_has_no_more_captures_than_lua_allows(compare):
    for captures, way in (32, "translated"), (33, "stayed"):
        assert compare(f"return string.match('{'a' * 40}', '{'(.)' * captures}')") == way


def test_random_scripts(compare):
    rng = random.Random(0)
    ways = Counter(compare(Program(rng).script()) for _ in range(800))
    assert ways["translated"] > 200
    assert ways["gave up"] > 100


def test_a_script_is_translated_once_it_is_hot_and_rests_after_giving_up(start_server):
    wire = start_server(*NO_PERSISTENCE, "--lua-translate-after", 100).connect()
    sha = wire("SCRIPT", "LOAD", "return ARGV[1] + 1")

    def run(times, argument=1):
        return set(wire.pipeline([["EVALSHA", sha, 0, argument]] * times)), counts(wire)

    assert run(100) == ({2}, (0, 0))
    assert run(5) == ({2}, (5, 0))
    assert run(101, "0x10") == ({17}, (6, 1))
    assert run(5) == ({2}, (11, 1))


def test_only_a_compiled_server_translates_by_default(kv):
    expected = b"100" if kv.info("server")["kvserver_compiled"] == "yes" else b"-1"
    assert kv("CONFIG", "GET", "lua-translate-after")[1] == expected


def test_only_so_many_translations_are_kept(start_server):
    wire = start_server(*NO_PERSISTENCE, *AT_ONCE).connect()
    scripts = [["EVAL", f"return {number}", 0] for number in range(300)]
    assert wire.pipeline(scripts) == list(range(300))
    assert counts(wire) == (256, 0)
    wire.pipeline([["SCRIPT", "FLUSH"], scripts[-1]])
    assert counts(wire) == (257, 0)


def test_writes_from_both_sides_of_giving_up_are_one_transaction(start_server):
    server = start_server(*AT_ONCE)
    wire = server.connect()
    script = "redis.call('INCR', 'n') redis.call('INCRBY', 'n', ARGV[1] + 0)"
    assert wire("EVAL", script, 0, "0x10") is None
    assert counts(wire) == (1, 1)
    (increment,) = server.directory.glob("appendonlydir/*.incr.aof")
    words = [word for word in increment.read_bytes().split() if word.isupper()]
    assert words == [b"MULTI", b"SELECT", b"INCR", b"INCRBY", b"EXEC"]


def test_a_translation_has_only_its_callers_rights(start_server):
    wire = start_server(*NO_PERSISTENCE, *AT_ONCE).connect()
    script = "return redis.call('INCR', ARGV[1])"
    assert "not allowed from read-only" in wire("EVAL_RO", script, 0, "mine")
    wire("ACL", "SETUSER", "default", "resetkeys", "~mine")
    assert wire("EVAL", script, 0, "mine") == 1
    assert "ACL failure in script" in wire("EVAL", script, 0, "theirs")
    assert counts(wire) == (3, 2)
    assert len(wire("ACL", "LOG")) == wire("DBSIZE") == 1


def test_rare_replies_are_numbers_and_strings_like_any_other(start_server):
    wire = start_server(*NO_PERSISTENCE, *AT_ONCE, "--enable-debug-command", "yes").connect()
    wire("DEBUG", "SET-DISABLE-DENY-SCRIPTS", 1)
    assert wire("EVAL", "return redis.call('DEBUG', 'PROTOCOL', 'true') == 1", 0) == 1
    assert wire("EVAL", "for i = 1, 200 do redis.call('INFO') end", 0) is None
    assert counts(wire) == (2, 1)


def test_an_endless_script_can_be_killed(start_server):
    server = start_server(*NO_PERSISTENCE, *AT_ONCE, "--busy-reply-threshold", 10)
    stuck, other = server.connect(), server.connect()
    stuck.send("EVAL", "while true do end", 0)
    wait_until(lambda: other("SCRIPT", "KILL") == b"OK")
    assert "killed by user" in stuck.read()
    assert counts(other) == (1, 1)

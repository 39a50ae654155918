from support.oracle import shape
from support.servers import wait_until


def test_fields(both):
    both.run("""
        HSET h a 1 b 2 a 3
        HSET h c b d ""
        HSET h odd 1 number
        HMSET h e 5
        HSETNX h a 9
        HSETNX h f 9
        HGET h b
        HMGET h a nothing d
        HMGET missing a b
        HEXISTS h d
        HSTRLEN h c
        HLEN h
        HGETALL h
        HKEYS h
        HVALS h
        HSCAN h 0 MATCH [a-c]
        HSCAN missing 0 nonsense
        HDEL h a a nothing
        HDEL h b c d e f
        EXISTS h
        HGETALL h
        SET s x
        HGET s a
        HSET s a 1
    """)


def test_increments(both):
    both.run("""
        HINCRBY h n x
        HINCRBYFLOAT h n inf
        EXISTS h
        HINCRBY h n 9223372036854775807
        HINCRBY h n 1
        HINCRBYFLOAT h f 10.5
        HINCRBYFLOAT h f -0.25
        HINCRBY h f 1
        HSET h text " 1"
        HINCRBYFLOAT h text 1
    """)


def test_random_fields(both):
    both("HSET", "h", "a", 1, "b", 2, "c", 3)
    for options in ["", "0", "2", "9", "-9", "2 WITHVALUES", "-4 WITHVALUES", "1 x", "x"]:
        both("HRANDFIELD", "h", *options.split(), view=shape)
        both("HRANDFIELD", "missing", *options.split())
    assert {both.ours("HRANDFIELD", "h") for _ in range(200)} == {b"a", b"b", b"c"}
    assert both.ours("HRANDFIELD", "h", -(10**12)) == "ERR value is out of range"


def test_encoding_changes_once(both, configure_both):
    configure_both("hash-max-listpack-entries", 2)
    both.run(f"""
        HSET many a 1 b 2
        OBJECT ENCODING many
        HSET many c 3
        HDEL many a b
        HSET long a {"x" * 65}
    """)
    assert both.ours("OBJECT", "ENCODING", "many") == b"hashtable"
    assert both.ours("OBJECT", "ENCODING", "long") == b"hashtable"


def test_scan_without_values(kv):
    kv("HSET", "h", "b", 1, "a", 2)
    assert kv("HSCAN", "h", 0, "NOVALUES") == [b"0", [b"b", b"a"]]


def test_field_deadlines(kv):
    kv("HSET", "h", "a", 1, "b", 2, "c", 3)
    assert kv("HEXPIREAT", "h", 4 * 10**9, "FIELDS", 3, "a", "b", "nothing") == [1, 1, -2]
    assert kv("OBJECT", "ENCODING", "h") == b"listpackex"
    assert kv("HEXPIRE", "h", 100, "GT", "FIELDS", 2, "a", "c") == [0, 0]
    assert kv("HEXPIRE", "h", 100, "NX", "FIELDS", 2, "a", "c") == [0, 1]
    assert 0 < kv("HTTL", "h", "FIELDS", 1, "c")[0] <= 100
    kv("HINCRBY", "h", "a", 1)
    kv("HSET", "h", "b", 0)
    kv("COPY", "h", "twin")
    assert kv("HPEXPIRETIME", "twin", "FIELDS", 3, "a", "b", "d") == [4 * 10**12, -1, -2]
    assert kv("HPERSIST", "h", "FIELDS", 3, "a", "b", "d") == [1, -1, -2]
    assert kv("HPEXPIRE", "h", 0, "FIELDS", 3, "a", "b", "c") == [2, 2, 2]
    assert kv("EXISTS", "h") == 0
    assert kv("HTTL", "h", "FIELDS", 1, "a") == [-2]


def test_bad_field_deadlines(kv):
    for options, message in [
        ("-1 FIELDS 1 a", "must be >= 0"),
        (f"{2**46} FIELDS 1 a", "invalid expire time in 'hpexpireat'"),
        ("1 NX XX FIELDS 1 a", "FIELDS is missing"),
        ("1 FIELDS 0 a", "greater than 0"),
        ("1 FIELDS 2 a", "must match the number of arguments"),
    ]:
        assert message in kv("HPEXPIREAT", "h", *options.split())


def test_fields_expire_though_nobody_reads_them(kv):
    names = range(1500)
    kv("HSET", "h", *(part for name in names for part in (name, "v")))
    kv("HPEXPIRE", "h", 20, "FIELDS", len(names), *names)
    wait_until(lambda: kv("DBSIZE") == 0)


def test_field_deadlines_come_back_from_the_aof_unchanged(start_server):
    server = start_server()
    kv = server.connect()
    kv("HSET", "h", "a", 1, "b", 2, "c", 3, "d", 4)
    kv("HEXPIRE", "h", 1000, "FIELDS", 2, "a", "b")
    kv("HEXPIRE", "h", 2000, "NX", "FIELDS", 2, "b", "c")
    kv("HINCRBYFLOAT", "h", "a", 0.5)
    kv("HEXPIRE", "h", 0, "FIELDS", 1, "d")
    reads = [("HGETALL", "h"), ("HPEXPIRETIME", "h", "FIELDS", 4, *"abcd")]
    before = kv.pipeline(reads)
    server.kill()
    assert server.start().connect().pipeline(reads) == before

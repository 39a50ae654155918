"""Random commands of every family, with outcomes that depend on neither the clock nor chance.

`commands(seed, count)` is a workload for any server. The differential tests draw from the same
templates. In one of them, `[a b]` may be left out, `(a|b)` is a choice, a `+` after a bracket
repeats it, and a lower-case word is drawn from `WORDS`.
"""

import random
import re
from functools import cache

from support.wire import Error

YEAR_2100 = 4_102_444_800
BIGGEST = 2**63 - 1

KEYS = {
    kind: [f"{kind}{number}" for number in (1, 1, 2, 3)]
    for kind in ["str", "hash", "list", "set", "zset", "geo", "stream", "bits", "hll"]
}
_MEMBERS = ["a", "b", "c", "d", "ab", "1", "2", "3", "-7", "10", "", "é\0\r\n", "x" * 70]
_SCORES = [0, 1, 2, 3, -1, 1.5, -0.25, 10, "1e3", "inf", "-inf"]
_IDS = [0, 1, 2, 3, 4, 5, 6, 8, "1-1", "2-1", "3-1", "3-2", "5-1", "5-2", "9-1", "9-2"]

WORDS = {
    **KEYS,
    "key": [key for keys in KEYS.values() for key in keys],
    "value": [*_MEMBERS, "01", "1.5", BIGGEST, "y" * 45],
    "member": _MEMBERS,
    "digit": range(10),
    "count": range(6),
    "some": range(1, 5),
    "index": [*range(-4, 6), -1, 0, 100, -100],
    "integer": [*range(-3, 4), 100, 255, -128, 2**31, BIGGEST, -BIGGEST - 1],
    "fraction": [0.5, -1.25, 3, "1e2", 0],
    "score": _SCORES,
    "bound": [*_SCORES, "+inf", "-inf", "(1", "(2", "(0", "(inf"],
    "lex": ["-", "+", "-", "+", "[a", "(a", "[b", "(c", "[", "[2"],
    "glob": ["*", "a*", "?", "[a-c]*", "*1", "s*", "[^a]"],
    "second": [YEAR_2100, YEAR_2100 + 1, YEAR_2100 + 50, 1],
    "millisecond": [YEAR_2100 * 1000, YEAR_2100 * 1000 + 1600, 1],
    "db": [0, 0, 0, 1],
    "offset": [*range(20), 63, 64, 100, 1000],
    "width": ["u1", "u4", "u8", "i1", "i5", "i8", "i16", "u63", "i64"],
    "position": [0, 1, 7, 8, 13, 100, "#0", "#1", "#3"],
    "operand": [*range(-3, 4), 100, 255, -128, 2**31, BIGGEST, -(2**62)],
    "element": range(5000),
    "id": _IDS,
    "edge": [*_IDS, "(1", "(3-1", "(0-0"],
    "fresh": [*_IDS, "1-*", "3-*", "5-*", *["9-*"] * 16],
    "group": ["g1", "g1", "g1", "g2"],
    "consumer": ["ann", "bob", "STREAMS"],
    "idle": [0, 0, 0, 10**13],
    "longitude": [13.361389, 15.087269, 12.758489, 17.24151, -0.1278, 179.9],
    "latitude": [38.115556, 37.502669, 38.788135, 51.5074, -33.9],
    "radius": [1, 100, 200, 500, 3000],
    "unit": ["km", "km", "m", "mi", "ft"],
    "script": [
        "return redis.call('INCR', KEYS[1])",
        "redis.call('RPUSH', KEYS[1], ARGV[1]) return redis.call('LRANGE', KEYS[1], 0, -1)",
        "return {redis.pcall('GET', KEYS[1]), redis.call('DEL', KEYS[1]), 3.9, true, ARGV}",
        "return redis.call('XRANGE', KEYS[1], '-', '+')",
        "return cjson.encode(redis.call('ZRANGE', KEYS[1], 0, -1))",
    ],
}

_SETTLED = "[WITHCOORD] [WITHDIST] [WITHHASH]"
_WEIGHED = "[WEIGHTS index index] [AGGREGATE (SUM|MIN|MAX)]"
_TRIM = "(MAXLEN [=|~] digit|MINID [=|~] id|MAXLEN ~ count LIMIT digit)"
_WRITE = "(SET|INCRBY) width position operand"
_FIELDS = "FIELDS (1 member|2 member member)"

TEMPLATES = {
    "keys": """
        (DEL|UNLINK|EXISTS|TOUCH) (key)+
        (TYPE|PERSIST|EXPIRETIME|PEXPIRETIME) key
        (RENAME|RENAMENX) key key
        COPY key key [DB db] [REPLACE]
        MOVE key db
        (EXPIREAT key second|PEXPIREAT key millisecond) [NX|XX|GT|LT]
        (EXPIRE|PEXPIRE) key (0|-1)
        OBJECT ENCODING key
        (KEYS glob|DBSIZE|SELECT db|SELECT 0|SWAPDB db db)
        (SORT|SORT_RO) (list|set|zset) [LIMIT index index] [GET #] [GET str*] [DESC] [ALPHA]
        SORT (list|zset) [BY nosort] [LIMIT count count] [GET hash*->a] [DESC] [STORE list]
        MSET WEIGHT1 score WEIGHT2 score WEIGHT3 score
        SORT (list|set) BY (WEIGHT*|hash*->a) [DESC] [STORE list]
        EVAL script 1 key value
    """,
    "strings": f"""
        SET str value [NX|XX] [GET] [EXAT {YEAR_2100}|PXAT {YEAR_2100}123|KEEPTTL]
        (SET|SETNX|GETSET|APPEND) str value
        (GET|GETDEL|STRLEN|INCR|DECR) str
        GETEX str [EXAT second|PXAT millisecond|PERSIST]
        (MSET|MSETNX) (str value)+
        MGET (key)+
        (INCRBY|DECRBY) str integer
        INCRBYFLOAT str fraction
        (GETRANGE|SUBSTR) str index index
        SETRANGE str offset value
        LCS str str [LEN] [IDX] [MINMATCHLEN count] [WITHMATCHLEN]
    """,
    "hashes": f"""
        (HSET|HMSET) hash (member value)+
        HSET hash (member value)+
        HSETNX hash member value
        (HGET|HEXISTS|HSTRLEN) hash member
        (HDEL|HMGET) hash (member)+
        (HGETALL|HKEYS|HVALS|HLEN) hash
        HINCRBY hash member integer
        HINCRBYFLOAT hash member fraction
        HRANDFIELD hash (0|100) [WITHVALUES]
        HSCAN hash 0 [MATCH glob] COUNT 1000 [NOVALUES]
        (HEXPIREAT hash second|HPEXPIREAT hash millisecond) [NX|XX|GT|LT] {_FIELDS}
        (HPERSIST|HEXPIRETIME|HPEXPIRETIME) hash {_FIELDS}
    """,
    "lists": """
        (LPUSH|RPUSH) list (member)+
        (LPUSH|RPUSH|LPUSHX|RPUSHX) list (digit)+
        (LPOP|RPOP) list [count]
        (LLEN list|LINDEX list index|LRANGE list 0 -1)
        (LRANGE|LTRIM) list index index
        (LSET|LREM) list index member
        LINSERT list (BEFORE|AFTER) member member
        LPOS list member [RANK index] [COUNT count] [MAXLEN count]
        (RPOPLPUSH list list|LMOVE list list (LEFT|RIGHT) (LEFT|RIGHT))
        LMPOP 2 list list (LEFT|RIGHT) [COUNT count]
        (BLPOP|BRPOP) (list)+ 0.001
        (BRPOPLPUSH list list|BLMOVE list list (LEFT|RIGHT) (LEFT|RIGHT)) 0.001
        BLMPOP 0.001 2 list list (LEFT|RIGHT) [COUNT count]
    """,
    "sets": """
        SADD set (member)+
        SADD set (digit)+
        (SREM|SMISMEMBER) set (member)+
        (SCARD set|SMEMBERS set|SISMEMBER set member)
        (SINTER|SUNION|SDIFF) (set)+
        (SINTERSTORE|SUNIONSTORE|SDIFFSTORE) set (set)+
        SINTERCARD 2 set set [LIMIT count]
        SMOVE set set member
        (SPOP|SRANDMEMBER) set (0|100)
        SSCAN set 0 [MATCH glob] COUNT 1000
    """,
    "sorted_sets": f"""
        ZADD zset (score member)+
        ZADD zset [NX|XX] [GT|LT] [CH] [INCR] (score member)+
        ZINCRBY zset score member
        (ZREM|ZMSCORE) zset (member)+
        (ZCARD zset|ZSCORE zset member|ZRANGE zset 0 -1 WITHSCORES)
        (ZRANK|ZREVRANK) zset member [WITHSCORE]
        (ZCOUNT|ZREMRANGEBYSCORE) zset bound bound
        ZREMRANGEBYRANK zset index index
        (ZRANGE zset index index [REV]|ZREVRANGE zset index index) [WITHSCORES]
        (ZRANGEBYSCORE|ZREVRANGEBYSCORE) zset bound bound [WITHSCORES] [LIMIT count index]
        ZRANGE zset bound bound BYSCORE [REV] [LIMIT count index] [WITHSCORES]
        ZRANGESTORE zset zset (index index|bound bound BYSCORE [LIMIT count index]) [REV]
        (ZPOPMIN|ZPOPMAX) zset [count]
        (BZPOPMIN|BZPOPMAX) (zset)+ 0.001
        (ZMPOP|BZMPOP 0.001) 2 zset zset (MIN|MAX) [COUNT count]
        (ZUNION|ZINTER) 2 zset (zset|set) {_WEIGHED} [WITHSCORES]
        (ZUNIONSTORE|ZINTERSTORE) zset 2 zset (zset|set) {_WEIGHED}
        (ZDIFF 2 zset (zset|set) [WITHSCORES]|ZDIFFSTORE zset 2 zset (zset|set))
        ZINTERCARD 2 zset (zset|set) [LIMIT count]
        ZRANDMEMBER zset (0|100) [WITHSCORES]
        ZSCAN zset 0 [MATCH glob] COUNT 1000
        ZADD LEXICON (0 member)+
        (ZLEXCOUNT|ZREMRANGEBYLEX) LEXICON lex lex
        (ZRANGEBYLEX|ZREVRANGEBYLEX) LEXICON lex lex [LIMIT count index]
        ZRANGE LEXICON lex lex BYLEX [REV] [LIMIT count index]
    """,
    "geo": f"""
        GEOADD PLACES [NX|XX] [CH] (longitude latitude member)+
        (GEOPOS|GEOHASH) PLACES (member)+
        GEODIST PLACES member member [unit]
        (GEORADIUS|GEORADIUS_RO) PLACES longitude latitude radius unit {_SETTLED} [ASC|DESC]
        GEORADIUSBYMEMBER PLACES member radius unit {_SETTLED} [ASC|DESC]
        GEOSEARCH PLACES FROMMEMBER member BYBOX radius radius unit [ASC|DESC] {_SETTLED}
        GEOSEARCHSTORE geo PLACES FROMLONLAT longitude latitude BYRADIUS radius unit
    """,
    "streams": f"""
        XADD stream fresh (member value)+
        XADD stream fresh a value
        XADD stream [NOMKSTREAM] [{_TRIM}] fresh a value
        XTRIM stream {_TRIM}
        XDEL stream (id)+
        (XRANGE stream (edge|-) (edge|+)|XREVRANGE stream (edge|+) (edge|-)) [COUNT index]
        XREAD [COUNT count] [BLOCK 1] STREAMS (stream (id|$)|stream stream id id)
        XSETID stream id [ENTRIESADDED offset] [MAXDELETEDID id]
        XGROUP CREATE stream group (id|0|$) [MKSTREAM] [ENTRIESREAD index]
        XGROUP (SETID stream group (id|$) [ENTRIESREAD index]|DESTROY stream g2)
        XGROUP (CREATECONSUMER|DELCONSUMER) stream group consumer
        XREADGROUP GROUP group consumer [COUNT count] STREAMS stream >
        XREADGROUP GROUP group consumer [COUNT count] [BLOCK 1] [NOACK] STREAMS stream (>|id)
        XACK stream group (id)+
        XPENDING stream group [[IDLE idle] (edge|-) (edge|+) digit [consumer]]
        XCLAIM stream group consumer idle (id)+ [RETRYCOUNT index] [FORCE] [JUSTID] [LASTID id]
        XAUTOCLAIM stream group consumer idle (edge|-) [COUNT count] [JUSTID]
        (XLEN stream|XINFO GROUPS stream|XINFO CONSUMERS stream group)
        XINFO STREAM stream [FULL [COUNT index]]
    """,
    "bitmaps": f"""
        SETBIT bits offset (0|1|1)
        (GETBIT bits offset|GET bits)
        BITCOUNT (bits|str) [index index [BYTE|BIT]]
        BITPOS (bits|str) (0|1) [index [index [BYTE|BIT]]]
        BITOP (AND|OR|XOR|NOT) bits (bits|str)+
        BITFIELD bits {_WRITE} [[OVERFLOW (WRAP|SAT|FAIL)] {_WRITE}]+
        (BITFIELD|BITFIELD_RO) (bits|str) (GET width position)+
    """,
    "hyperloglog": """
        PFADD hll [element element element]+
        (PFCOUNT|PFMERGE) (hll)+
        (GET hll|PFDEBUG (ENCODING|DECODE|TODENSE) hll)
    """,
}
FAMILIES = list(TEMPLATES)

_TOKEN = re.compile(r"[\])]\+|[\[\]()|]|[^\s\[\]()|]+")


def command(rng, family=None):
    """One command. Now and then it names a key of the wrong type."""
    templates = _parsed(family or rng.choice(FAMILIES))
    return list(_expand(rng.choice(templates), rng))


def commands(seed, count):
    """`count` commands, in runs of one family, some of them inside MULTI and EXEC."""
    rng, made = random.Random(seed), []
    while len(made) < count:
        family = rng.choice(FAMILIES)
        run = [command(rng, family) for _ in range(rng.randint(1, 12))]
        made += [["MULTI"], *run, ["EXEC"]] if rng.random() < 0.1 else run
    return made


@cache
def _parsed(family):
    lines = TEMPLATES[family].strip().splitlines()
    return [_parse(iter([*_TOKEN.findall(line), ")"])) for line in lines]


def _parse(tokens, optional=False):
    """The choices up to the closing bracket, and how often at least and at most to take one."""
    choices = [[]]
    while (token := next(tokens))[0] not in ")]":
        if token == "|":
            choices.append([])
        else:
            choices[-1].append(_parse(tokens, token == "[") if token in "([" else token)
    return choices, 0 if optional else 1, 4 if token.endswith("+") else 1


def _expand(part, rng):
    if isinstance(part, str):
        if part in KEYS and rng.randrange(40) == 39:
            part = "key"
        yield str(rng.choice(WORDS[part])) if part in WORDS else part
        return
    choices, least, most = part
    for _ in range(rng.randint(least, most)):
        for each in rng.choice(choices):
            yield from _expand(each, rng)


def data_set(wire, databases=(0, 1)):
    """All that a server holds, in a form that is equal for equal data. Needs RESP2."""
    found = {}
    for database in reversed(databases):
        wire("SELECT", database)
        for key in wire("KEYS", "*"):
            kind = wire("TYPE", key).decode()
            found[database, key] = kind, wire("PEXPIRETIME", key), _READERS[kind](wire, key)
    return found


def _pairs(flat):
    return list(zip(flat[::2], flat[1::2], strict=True))


def _read_hash(wire, key):
    fields = sorted(_pairs(wire("HGETALL", key)))
    deadlines = wire("HPEXPIRETIME", key, "FIELDS", len(fields), *dict(fields))
    return fields, [-1] * len(fields) if isinstance(deadlines, Error) else deadlines


def _read_stream(wire, key):
    facts = dict(_pairs(wire("XINFO", "STREAM", key, "FULL", "COUNT", 0)))
    del facts[b"radix-tree-keys"], facts[b"radix-tree-nodes"]
    groups = facts[b"groups"] = [dict(_pairs(group)) for group in facts[b"groups"]]
    for group in groups:
        group[b"pending"] = [(id_, owner, count) for id_, owner, _, count in group[b"pending"]]
        group[b"consumers"] = [dict(_pairs(each))[b"name"] for each in group[b"consumers"]]
    return facts


_READERS = {
    "string": lambda wire, key: wire("GET", key),
    "list": lambda wire, key: wire("LRANGE", key, 0, -1),
    "set": lambda wire, key: sorted(wire("SMEMBERS", key)),
    "zset": lambda wire, key: [
        (member, float(score)) for member, score in _pairs(wire("ZRANGE", key, 0, -1, "WITHSCORES"))
    ],
    "hash": _read_hash,
    "stream": _read_stream,
}

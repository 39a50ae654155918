"""Random commands give Redis's replies, notifications and data, and their AOF the same data.

For a longer search: RANDOM_EXAMPLES=2000 RANDOM_SEED=7 pytest --timeout=0 <this file>
"""

import os
import random
import shutil

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from support import workload
from support.oracle import Node, Oracle, too_new_for_7_0, unordered, without_fields
from support.servers import NO_PERSISTENCE, wait_until
from support.workload import data_set

EXAMPLES = int(os.environ.get("RANDOM_EXAMPLES", 20))
SEED = int(os.environ.get("RANDOM_SEED", 0))
WITH_AOF = ("--save", "", "--appendonly", "yes", "--appendfsync", "no")

TYPOS = ["", "x", "-1", "0", "1.5", "nan", "(", "-", "+", " 1", "$", ">", "~", str(2**63)]
# With a typo these could block for ever, or answer by chance, by the clock or in an open order.
NO_TYPOS = {"0.001", "BLOCK", "EVAL", "EXPIRE", "PEXPIRE", "EXAT", "PXAT", "LIMIT", "LEXICON"}
NO_TYPOS |= {"SPOP", "SRANDMEMBER", "HRANDFIELD", "ZRANDMEMBER", "SSCAN", "HSCAN", "ZSCAN"}
NO_TYPOS |= {"SORT", "SORT_RO", "PLACES"}
# An ID that has slipped into this place makes the claim depend on the clock.
SHORT_IDLE_TIMES = {str(milliseconds) for milliseconds in range(1, 10)}


def _run_of_commands(family, number, length):
    rng = random.Random(number)
    return [workload.command(rng, family) for _ in range(length)]


def _with_typos(commands, number):
    rng, mistyped = random.Random(number), []
    for name, *args in commands:
        if args and not {name, *args} & NO_TYPOS:
            at = rng.randrange(len(args))
            args[at : at + 1] = rng.choice([[], [rng.choice(TYPOS)], [args[at], rng.choice(args)]])
            if not (name == "XCLAIM" and args[3] in SHORT_IDLE_TIMES):
                mistyped.append([name, *args])
    return mistyped


numbers = st.integers(0, 2**32)
runs = st.builds(
    _run_of_commands, st.sampled_from(workload.FAMILIES), numbers, st.sampled_from([1, 5, 20, 60])
)


def _rounded(node):
    """The last digits of a coordinate depend on how the C compiler fuses multiplications."""
    if node.elements:
        return node.holding(map(_rounded, node.elements))
    is_coordinate = node.kind in "$," and len(node.value.partition(b".")[2]) > 10
    return Node(node.kind, b"%.9f" % float(node.value)) if is_coordinate else node


def view_for(name):
    if name.startswith(("GEOSEARCH", "GEORADIUS")):
        return lambda node: unordered(_rounded(node))  # places can be equally far
    if name == "XINFO":
        return lambda node: without_fields(node, [b"radix-tree-keys"])  # Redis counts empty ones
    if name == "OBJECT":  # Redis labels a whole number from INCRBYFLOAT as text
        return lambda node: Node("$", b"embstr") if node.value == b"int" else node
    return _rounded if name == "GEOPOS" else None


class SameAsRedis(RuleBasedStateMachine):
    def __init__(self, ours, redis):
        super().__init__()
        self.both, self.events, self.admin = (
            Oracle(ours.connect(), redis.connect()) for _ in range(3)
        )

    @initialize(node_entries=st.sampled_from([100, 3]), small=st.sampled_from([128, 2]))
    def start_afresh(self, node_entries, small):
        admin = self.admin
        admin("FLUSHALL")
        admin("CONFIG", "SET", "stream-node-max-entries", node_entries)
        for name in ["hash-max-listpack", "zset-max-listpack"]:
            admin("CONFIG", "SET", f"{name}-entries", small)
        self.rewrite_aof()
        self.events("PSUBSCRIBE", "__keyevent*")

    @rule(commands=runs)
    def run(self, commands):
        for command in commands:
            if not self.both.obstacle(*command):
                self.both(*command, view=view_for(command[0]))
                self.compare_events(command)

    @rule(commands=runs)
    def run_as_a_transaction(self, commands):
        self.run([["MULTI"], *commands, ["EXEC"]])

    @rule(commands=st.builds(_with_typos, runs, numbers))
    def run_with_typos(self, commands):
        self.run(commands)

    @rule(protocol=st.sampled_from([2, 3]))
    def switch_protocol(self, protocol):
        self.both.ours("HELLO", protocol)
        self.both.redis("HELLO", protocol)

    def rewrite_aof(self):
        ours = self.admin.ours
        assert ours("BGREWRITEAOF").startswith(b"Background")
        wait_until(lambda: ours.info("persistence")["aof_rewrite_in_progress"] == "0")

    def compare_events(self, command):
        heard = []
        for wire in (self.events.ours, self.events.redis):
            wire.send("PING")
            heard.append([message[2:] for message in iter(wire.read, [b"pong", b""])])
        assert heard[0] == heard[1], f"after {command}"

    def teardown(self):
        try:
            data = data_set(self.admin.ours)
            assert data == data_set(self.admin.redis)
            assert self.admin.ours("DEBUG", "LOADAOF") == b"OK"
            assert data_set(self.admin.ours) == data
        finally:
            for oracle in (self.both, self.events, self.admin):
                oracle.ours.close()
                oracle.redis.close()


@pytest.fixture(autouse=True)
def _sort_by_bytes(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")


def test_no_difference_from_redis(start_server):
    notify = ("--notify-keyspace-events", "EAn")
    ours = start_server(*WITH_AOF, *notify, "--enable-debug-command", "local")
    redis = start_server(*NO_PERSISTENCE, *notify, kind="redis")
    run_state_machine_as_test(
        seed(SEED)(lambda: SameAsRedis(ours, redis)),
        settings=settings(
            max_examples=EXAMPLES,
            stateful_step_count=40,
            deadline=None,
            database=None,
            phases=[Phase.generate],  # shrinking would outlast the time limit of a test
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.mark.parametrize(
    ("writer", "reader"), [("kvserver", "kvserver"), ("kvserver", "redis"), ("redis", "kvserver")]
)
def test_the_aof_of_a_killed_server_gives_the_same_data(start_server, tmp_path, writer, reader):
    commands = workload.commands(SEED, 200 * EXAMPLES)
    if writer != reader:
        commands = [command for command in commands if not too_new_for_7_0(*command)]
    first = start_server(*WITH_AOF, kind=writer)
    wire = first.connect()
    for at in range(0, len(commands), 500):
        wire.pipeline(commands[at : at + 500])
    data = data_set(wire)
    first.kill()
    assert len({kind for kind, _, _ in data.values()}) == 6

    copy = shutil.copytree(first.directory, tmp_path / "copy")
    replayed = data_set(start_server(*WITH_AOF, kind=reader, directory=copy).connect())
    if writer == "redis":
        # Redis logs neither every consumer nor every delivery, so its own replay is the measure.
        data = data_set(start_server(*WITH_AOF, kind=writer, directory=first.directory).connect())
    assert replayed == data

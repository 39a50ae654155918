"""Directives of Redis that have no meaning here.

Most are accepted, remembered and reported once. Those that would leave the server less safe than
its operator believes are refused.
"""

from kvserver.config.log import log
from kvserver.config.settings import (
    HIDDEN,
    IMMUTABLE,
    INERT,
    SETTINGS,
    ConfigError,
    Flag,
    Integer,
    Parsed,
    Setting,
    Size,
)

# By reason. Each line is a name, any aliases, and Redis's default.
_INERT = {
    "Large values are always freed in slices.": """
        lazyfree-lazy-eviction = no
        lazyfree-lazy-expire = no
        lazyfree-lazy-server-del = no
        lazyfree-lazy-user-del = no
        lazyfree-lazy-user-flush = no
        replica-lazy-flush slave-lazy-flush = no
    """,
    "Python manages the memory and the hash tables.": """
        activedefrag = no
        active-defrag-cycle-max = 25
        active-defrag-cycle-min = 1
        active-defrag-ignore-bytes = 104857600
        active-defrag-max-scan-fields = 1000
        active-defrag-threshold-lower = 10
        active-defrag-threshold-upper = 100
        activerehashing = yes
        disable-thp = yes
        jemalloc-bg-thread = yes
        list-compress-depth = 0
    """,
    "One thread serves every client, and paces its own background work.": """
        active-expire-effort = 1
        dynamic-hz = yes
        io-threads = 1
        io-threads-do-reads = no
        max-new-connections-per-cycle = 10
        max-new-tls-connections-per-cycle = 1
        maxmemory-eviction-tenacity = 10
    """,
    "Leave this to the service manager.": """
        aof-rewrite-cpulist aof_rewrite_cpulist =
        bgsave-cpulist bgsave_cpulist =
        bio-cpulist bio_cpulist =
        server-cpulist server_cpulist =
        oom-score-adj = no
        oom-score-adj-values = 0 200 800
        proc-title-template = {title} {listen-addr} {server-mode}
        set-proc-title = yes
        socket-mark-id = 0
        syslog-enabled = no
        syslog-facility = local0
        syslog-ident = redis
    """,
    "The log has no logo, no crash report and no keys or values.": """
        always-show-logo = no
        crash-log-enabled = yes
        crash-memcheck-enabled = yes
        hide-user-data-from-log = no
        ignore-warnings =
    """,
    "Strings compare byte by byte.": """
        locale-collate =
    """,
    "There is no cluster mode.": """
        cluster-allow-pubsubshard-when-down = yes
        cluster-allow-reads-when-down = no
        cluster-allow-replica-migration = yes
        cluster-announce-bus-port = 0
        cluster-announce-hostname =
        cluster-announce-human-nodename =
        cluster-announce-ip =
        cluster-announce-port = 0
        cluster-announce-tls-port = 0
        cluster-config-file = nodes.conf
        cluster-link-sendbuf-limit = 0
        cluster-migration-barrier = 1
        cluster-node-timeout = 15000
        cluster-port = 0
        cluster-preferred-endpoint-type = ip
        cluster-replica-no-failover cluster-slave-no-failover = no
        cluster-replica-validity-factor cluster-slave-validity-factor = 10
        cluster-require-full-coverage = yes
        tls-cluster = no
    """,
    "Not used.": """
        aof-load-truncated = yes
        aof-rewrite-incremental-fsync = yes
        aof-timestamp-enabled = no
        aof-use-rdb-preamble = yes
        appenddirname = appendonlydir
        appendfilename = appendonly.aof
        appendfsync = everysec
        appendonly = no
        save =
        auto-aof-rewrite-min-size = 67108864
        auto-aof-rewrite-percentage = 100
        bind-source-addr =
        busy-reply-threshold lua-time-limit = 5000
        daemonize = no
        dbfilename = dump.rdb
        hash-max-listpack-entries hash-max-ziplist-entries = 512
        hash-max-listpack-value hash-max-ziplist-value = 64
        hll-sparse-max-bytes = 3000
        list-max-listpack-size list-max-ziplist-size = -2
        no-appendfsync-on-rewrite = no
        pidfile =
        propagation-error-behavior = ignore
        rdb-del-sync-files = no
        rdb-save-incremental-fsync = yes
        rdbchecksum = yes
        rdbcompression = yes
        repl-backlog-size = 1048576
        repl-backlog-ttl = 3600
        repl-disable-tcp-nodelay = no
        repl-diskless-load = disabled
        repl-diskless-sync = yes
        repl-diskless-sync-delay = 5
        repl-diskless-sync-max-replicas = 0
        replica-ignore-disk-write-errors = no
        replica-ignore-maxmemory slave-ignore-maxmemory = yes
        sanitize-dump-payload = no
        set-max-intset-entries = 512
        set-max-listpack-entries = 128
        set-max-listpack-value = 64
        shutdown-on-sigint = default
        shutdown-on-sigterm = default
        shutdown-timeout = 10
        stop-writes-on-bgsave-error = yes
        stream-node-max-bytes = 4096
        stream-node-max-entries = 100
        supervised = no
        zset-max-listpack-entries zset-max-ziplist-entries = 128
        zset-max-listpack-value zset-max-ziplist-value = 64
    """,
}


def _declare(names: str, default: str, reason: str) -> Setting:
    if default in ("yes", "no") and names not in ("oom-score-adj", "sanitize-dump-payload"):
        return Flag(names, default == "yes", reason, INERT)
    if default.isdigit():
        return Size(names, int(default), reason, INERT)
    return Parsed(names, default, str, str, reason, INERT)


def _refuse(name: str, reason: str, flags: int = HIDDEN) -> None:
    def only_no(text: str) -> str:
        if text.lower() != "no":
            raise ConfigError(reason)
        return "no"

    Parsed(name, "no", only_no, str, f"Refused: {reason}.", IMMUTABLE | flags)


for _reason, _table in _INERT.items():
    for _line in _table.strip().splitlines():
        _names, _, _default = map(str.strip, _line.partition("="))
        if _names.split()[0] not in SETTINGS:
            _declare(_names, _default, _reason)

for _name in ["key-load-delay", "rdb-key-save-delay", "loading-process-events-interval-bytes"]:
    if _name not in SETTINGS:
        Integer(_name, 0, "A hook for Redis's own tests.", INERT | HIDDEN)

_refuse("cluster-enabled", "kvserver has no cluster mode", flags=0)
_refuse("loadmodule", "kvserver cannot load modules")
_refuse("sentinel", "kvserver is not a Sentinel; run redis-sentinel beside it")
_refuse(
    "rename-command",
    "kvserver does not rename commands; deny them with an ACL rule, such as"
    " `user default on >password ~* &* +@all -flushall`",
)


def report_inert_directives() -> None:
    names = sorted(
        {each.name for each in SETTINGS.values() if each.flags & INERT and each.configured}
    )
    if names:
        log.warning("These directives have no effect in kvserver: %s", ", ".join(names))

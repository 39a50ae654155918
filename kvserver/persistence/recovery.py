"""Start-up: chooses what to load from the data directory, and leaves the AOF ready for writes."""

import os
from pathlib import Path

from kvserver.config.log import log
from kvserver.persistence import files
from kvserver.persistence.aof import APPEND_ONLY, Aof
from kvserver.persistence.loading import Loading
from kvserver.persistence.manifest import AOF_NAME, Manifest, aof_directory, manifest_path
from kvserver.persistence.rdb_file import RdbLoader
from kvserver.rdb.format import RdbError
from kvserver.store.keyspace import Keyspace

# An aux field, on a snapshot that holds nothing that the AOF beside it lacks.
COVERED_BY_AOF = b"kvserver-aof"

_RECORDS_FOR_AUX = 16


def recover(loading: Loading, aof: Aof, dump: Path) -> None:
    """Raises DamagedFile, OSError and Stopped."""
    if not APPEND_ONLY.value:
        if manifest_path().exists():
            log.warning("%s is not loaded, as appendonly is no", aof_directory())
        _load_dump(loading, dump)
        return
    manifest = _find_aof()
    if not manifest.is_blank():
        paths = [part.path for part in manifest.parts]
        last_write = max(path.stat().st_mtime for path in paths)
        with loading.of(paths):
            loading.replay_aof(paths)
        _keep_if_newer(dump, last_write)
        aof.resume(manifest)
    elif _load_dump(loading, dump):
        log.info("Creating the AOF from %s", dump)
        with loading.refusing_clients():
            aof.create(loading.take_turns)
    else:
        aof.resume(manifest)


def _load_dump(loading: Loading, dump: Path) -> bool:
    """True if there is one, with something in it."""
    if not dump.exists():
        return False
    with loading.of([dump]):
        loaded = loading.read_rdb(dump, keep_expired=loading.engine.keyspace.is_replica)
        loading.install(dump, loaded)
    return bool(loaded.keys_loaded or loaded.libraries)


def _find_aof() -> Manifest:
    manifest = Manifest.read()
    single_file = files.in_data_directory(AOF_NAME.value)
    if single_file.is_file():
        if manifest.is_blank() and single_file.stat().st_size:
            manifest = Manifest.of_single_file()
            aof_directory().mkdir(mode=0o700, exist_ok=True)
            manifest.write()
        # After a crash at this very point, the manifest is there already.
        if manifest == Manifest.of_single_file() and not manifest.parts[0].path.exists():
            log.info("Moving %s into %s", single_file, aof_directory())
            single_file.rename(manifest.parts[0].path)
    return manifest


def _keep_if_newer(dump: Path, last_write: float) -> None:
    """The AOF wins, as in Redis. But the next save must not destroy data that it never saw."""
    # A file that is moved here keeps its mtime, but not its ctime.
    if not dump.exists() or dump.stat().st_ctime <= last_write or _is_covered_by_aof(dump):
        return
    kept = dump.with_name(f"unloaded-{int(dump.stat().st_mtime)}-{dump.name}")
    if not kept.exists():
        try:
            os.link(dump, kept)
        except OSError:
            dump.rename(kept)
    log.warning("%s is newer than the AOF, which was loaded instead. It is kept as %s", dump, kept)


def _is_covered_by_aof(dump: Path) -> bool:
    with dump.open("rb") as file:
        loader = RdbLoader(file, Keyspace(), keep_expired=False)
        try:
            loader.step(_RECORDS_FOR_AUX)
        except RdbError:
            return False
    return COVERED_BY_AOF in loader.aux

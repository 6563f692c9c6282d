"""The file `mlflow.db`: creation, schema migration, and replacement when it is damaged."""

import enum
import functools
import itertools
import logging
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from orchestrator.cluster.subprocesses import MLFLOW_ENVIRONMENT
from orchestrator.errors import InputError, RunError
from orchestrator.experiment.directory import JOURNAL_FILE
from orchestrator.fileio.atomic import write_atomically
from orchestrator.notices import print_notice

if TYPE_CHECKING:
    from alembic.config import Config
    from mlflow import MlflowClient

# A directory holds one sweep, so it uses the experiment that every new database has.
DEFAULT_EXPERIMENT_ID = "0"
# An experiment tag, present from the creation of the database until the whole journal has been logged to it.
INCOMPLETE_TAG = "orchestrator.incomplete"
_SQLITE_JOURNAL_SUFFIXES = ("-journal", "-wal", "-shm")
_BUSY_TIMEOUT_SECONDS = 20
# SQLITE_ERROR is the code for a missing table and for an unsupported file format.
_DAMAGE_ERROR_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class DatabaseState(enum.Enum):
    MISSING = "missing"
    DAMAGED = "damaged"
    OUTDATED = "from an older MLflow"
    CURRENT = "current"


def get_store_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database.resolve()))}"


def import_client_class() -> type[MlflowClient]:
    """Import MLflow with its telemetry and its logging disabled."""
    os.environ.update(MLFLOW_ENVIRONMENT)
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it logs tracebacks of errors that it also raises
    return MlflowClient


@contextmanager
def connect_database(database: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection, and commit on success. Raise `RunError` for an SQLite error."""
    try:
        with closing(sqlite3.connect(database, timeout=_BUSY_TIMEOUT_SECONDS)) as connection, connection:
            yield connection
    except sqlite3.Error as error:
        raise RunError(f"SQLite failed on {database}: {error}.") from error


def get_database_state(database: Path) -> DatabaseState:
    """Return the state of the file, without modifying it.

    Raises:
        InputError: A newer MLflow wrote the database.
        RunError: The file cannot be read now, for example because it is locked. That is no sign of damage.
    """
    if not database.exists():
        return DatabaseState.MISSING
    with connect_database(database) as connection:
        revision = _read_verified_revision(connection, database)
        if revision is None:
            return DatabaseState.DAMAGED
        table_names = _list_tables(connection)
    known_revisions = list_schema_revisions()
    if revision not in known_revisions:
        raise InputError(
            f"{database} was written by a newer MLflow: the installed MLflow {metadata.version('mlflow')} does not "
            f"know its schema revision {revision}. The file is unchanged. Upgrade MLflow, or rename the file to have "
            f"it rebuilt from {JOURNAL_FILE}, without the edits made in the UI."
        )
    if revision != known_revisions[0]:
        return DatabaseState.OUTDATED
    from mlflow.store.tracking.dbmodels.models import SqlRun

    if not table_names.issuperset(SqlRun.metadata.tables):
        return DatabaseState.DAMAGED
    return DatabaseState.CURRENT


def prepare_database(database: Path) -> None:
    """Make `database` a file that the installed MLflow can open. The caller holds the directory lock."""
    state = get_database_state(database)
    if state is DatabaseState.CURRENT:
        return
    # MLflow's migrations are not transactional, so an interrupted one must only ever leave a temporary file.
    with write_atomically(database) as temporary_file:
        _create_empty_file(temporary_file, database)
        if state is DatabaseState.OUTDATED:
            _migrate_database(database, temporary_file)
        else:
            _create_schema(temporary_file)
            import_client_class()(get_store_uri(temporary_file)).set_experiment_tag(
                DEFAULT_EXPERIMENT_ID, INCOMPLETE_TAG, "true"
            )
            _close_pooled_connections(temporary_file)
        if state is DatabaseState.DAMAGED:
            _rename_damaged_database(database)
        for suffix in _SQLITE_JOURNAL_SUFFIXES:  # SQLite would apply the old file's journal to the new file
            Path(f"{database}{suffix}").unlink(missing_ok=True)
    _close_pooled_connections(database)


def build_migration_config(database: Path | None = None) -> Config:
    """Return the Alembic configuration that applies MLflow's migration scripts to `database`."""
    import_client_class()
    from alembic.config import Config

    config = Config()
    options = {"script_location": str(resources.files("mlflow.store") / "db_migrations")}
    if database:
        options["sqlalchemy.url"] = get_store_uri(database)
    for name, value in options.items():
        config.set_main_option(name, value.replace("%", "%%"))
    return config


@functools.cache
def list_schema_revisions() -> tuple[str, ...]:
    """Return the schema revisions of the installed MLflow, newest first."""
    from alembic.script import ScriptDirectory

    return tuple(script.revision for script in ScriptDirectory.from_config(build_migration_config()).walk_revisions())


def _read_verified_revision(connection: sqlite3.Connection, database: Path) -> str | None:
    """Return the schema revision, or None if the file is damaged or is not an MLflow database."""
    try:
        integrity = connection.execute("PRAGMA integrity_check(1)").fetchone()[0]
        page_size = connection.execute("PRAGMA page_size").fetchone()[0]
        revisions = connection.execute("SELECT version_num FROM alembic_version").fetchall()
    except UnicodeDecodeError:  # SQLite's error message quotes the damaged schema
        return None
    except sqlite3.DatabaseError as error:
        # The low byte is the primary result code. A value that is not valid UTF-8 raises without a code.
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE_ERROR_CODES:
            return None
        raise
    is_truncated = database.stat().st_size % page_size != 0  # SQLite pads a partial last page with zeros
    if integrity != "ok" or is_truncated or len(revisions) != 1:
        return None
    return revisions[0][0]


def _list_tables(connection: sqlite3.Connection, schema: str = "main") -> set[str]:
    return {name for (name,) in connection.execute(f"SELECT name FROM {schema}.sqlite_master WHERE type = 'table'")}


def _list_columns(connection: sqlite3.Connection, schema: str, table: str) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?, ?)", [table, schema])}


def _create_empty_file(path: Path, database: Path) -> None:
    """Create or truncate `path`, with the permissions of the `database` that it will replace."""
    path.write_bytes(b"")
    if database.exists():
        shutil.copymode(database, path)


def _create_schema(path: Path) -> None:
    try:
        import_client_class()(get_store_uri(path)).get_experiment(DEFAULT_EXPERIMENT_ID)
    except Exception as error:  # MLflow passes on the errors of SQLAlchemy and Alembic
        cause = str(error).partition("\n")[0]
        raise RunError(f"MLflow failed to create a database in {path.parent}: {cause}.") from error
    finally:
        _close_pooled_connections(path)


def _migrate_database(database: Path, destination: Path) -> None:
    """Write the content of `database` to `destination`, in the schema of the installed MLflow."""
    from alembic import command

    with connect_database(database) as source, connect_database(destination) as target:
        source.backup(target)
    try:
        command.upgrade(build_migration_config(destination), "head")
    except Exception:
        # Another program's interrupted in-place migration leaves tables that are newer than the stored revision.
        _create_empty_file(destination, database)
        _create_schema(destination)
        _copy_rows(database, destination)
        backup_file = _get_unused_path(database, "backup")
        shutil.copy(database, backup_file)
        print_notice(
            f"MLflow's migration of {database} failed, so its rows were copied into a new database. "
            f"The original is kept as {backup_file.name}."
        )


def _copy_rows(database: Path, destination: Path) -> None:
    """Copy the tables and columns that both schemas have."""
    with connect_database(destination) as connection:
        connection.execute("ATTACH DATABASE ? AS source", [str(database)])
        common_tables = _list_tables(connection) & _list_tables(connection, "source")
        for table in common_tables - {"alembic_version"}:
            names = _list_columns(connection, "main", table) & _list_columns(connection, "source", table)
            columns = ", ".join(f'"{name}"' for name in names)
            connection.execute(
                f'INSERT OR REPLACE INTO main."{table}" ({columns}) SELECT {columns} FROM source."{table}"'
            )


def _rename_damaged_database(database: Path) -> None:
    damaged_file = _get_unused_path(database, "damaged")
    for suffix in ("", *_SQLITE_JOURNAL_SUFFIXES):
        path = Path(f"{database}{suffix}")
        if path.exists():
            path.rename(f"{damaged_file}{suffix}")
    print_notice(
        f"{database} is damaged, and is rebuilt from {JOURNAL_FILE}, without the edits made in the UI. "
        f"The damaged file is kept as {damaged_file.name}."
    )


def _get_unused_path(database: Path, label: str) -> Path:
    paths = (database.with_name(f"{database.name}.{label}-{number}") for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _close_pooled_connections(database: Path) -> None:
    """Close the connections that MLflow caches for each URI, which would keep a replaced file open."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    # No public API closes a pool, and MLFLOW_SQLALCHEMYSTORE_POOLCLASS misses one that the user's code opened first.
    if engine := SqlAlchemyStore._engine_map.get(get_store_uri(database)):
        engine.dispose()

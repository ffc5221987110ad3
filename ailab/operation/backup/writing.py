import json
import os
import shutil
import tempfile
import zipfile
from base64 import b64encode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import OperationalError, connection, transaction
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model
from django.utils import timezone

from ailab.core.errors import Conflict, Invalid
from ailab.core.models import AuditEntry, AuditHead
from ailab.core.storage import files
from ailab.core.storage.faults import disk_fault
from ailab.core.text.phrases import with_facts
from ailab.operation.backup import FORMAT, MANIFEST, OPERATOR_FILES

# These mean something only to the processes that wrote them.
TRANSIENT = {
    "core_lease",
    "core_node",
    "django_session",
    "governance_planrequest",
    "governance_question",
    "governance_invitation",
}


@contextmanager
def snapshot() -> Iterator[None]:
    """One moment of the database, without holding up its writers."""
    if connection.vendor == "postgresql":
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            yield
    else:
        with connection.cursor() as cursor:
            cursor.execute("BEGIN DEFERRED")  # Django's own would be IMMEDIATE, which is the write lock.
            try:
                yield
            finally:
                cursor.execute("ROLLBACK")


@contextmanager
def even_from_a_failed_disk(spare: Path) -> Iterator[None]:
    """Even to read, SQLite must make a file beside the database, unless a running server has. So it reads a copy."""
    with ExitStack() as stack:
        try:
            MigrationRecorder(connection).has_table()
        except OperationalError as error:
            if connection.vendor != "sqlite" or not disk_fault(error):
                raise
            connection.close()
            original = Path(connection.settings_dict["NAME"])
            try:
                copy = Path(
                    stack.enter_context(tempfile.TemporaryDirectory(".partial", "ailab-", spare)),
                    original.name,
                )
                for path in filter(Path.exists, [original, Path(f"{original}-wal")]):
                    shutil.copyfile(path, copy.with_name(path.name))
            except OSError as failure:
                raise Invalid(f"Cannot write in {spare}: {failure.strerror}.") from failure
            stack.callback(connection.settings_dict.update, NAME=original)
            stack.callback(connection.close)
            connection.settings_dict["NAME"] = copy
        yield


def encode(value: Any) -> str:
    return value.isoformat() if isinstance(value, datetime) else b64encode(value).decode()


def write_backup(path: Path) -> int:
    """Returns the number of audit entries. The file is private, and appears only when it is whole."""
    if os.path.lexists(path):
        raise Conflict(f"{path} exists. Choose another name.")
    try:
        with (
            files.appearing(path) as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
            snapshot(),
        ):
            return fill(archive)
    except OSError as error:
        raise Invalid(f"Cannot write {path}: {error.strerror}.") from error


def is_in_use() -> bool:
    """A first start that was cut short leaves tables, and no audit entry."""
    return AuditEntry._meta.db_table in connection.introspection.table_names() and AuditEntry.objects.exists()


def stored_models() -> list[type[Model]]:
    """As the database has them, which before an upgrade is not as the code has them."""
    loader = MigrationLoader(connection)
    applied = [each for each in loader.graph.nodes if each in loader.applied_migrations]
    registry = apps if len(applied) == len(loader.graph.nodes) else loader.project_state(applied).apps
    return [model for model in registry.get_models(include_auto_created=True) if not model._meta.proxy]


def files_under(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Through links, since a persona is often one, and never around a loop of them."""
    if path.is_file():
        yield path
    elif path.is_dir() and (real := path.resolve()) not in above:
        for child in sorted(path.iterdir()):
            yield from files_under(child, above | {real})


def fill(archive: zipfile.ZipFile) -> int:
    head, tables = AuditHead.objects.get(), {}
    for model in stored_models():
        if (table := model._meta.db_table) in TRANSIENT:
            continue
        tables[table] = columns = [field.attname for field in model._meta.fields]
        with archive.open(f"tables/{table}.jsonl", "w", force_zip64=True) as file:
            for row in model._base_manager.order_by("pk").values_list(*columns).iterator(500):
                file.write(json.dumps(with_facts(row), default=encode).encode() + b"\n")
    home = settings.AILAB.home
    for path in (path for name in OPERATOR_FILES for path in files_under(home / name)):
        archive.write(path, f"files/{path.relative_to(home)}")
    manifest = {
        "format": FORMAT,
        "created_at": timezone.now().isoformat(),
        "audit_head": head.hash,
        "migrations": sorted(MigrationRecorder(connection).applied_migrations()),
        "tables": tables,
    }
    archive.writestr(MANIFEST, json.dumps(manifest, indent=1))
    return head.seq

"""Folders in which a log or an index says which files hold the rows. The others are stale."""

import os
import re
from bisect import bisect_left
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import unquote

import msgspec
import pyarrow as pa

from batchner.corpus.input_file import InputFile
from batchner.corpus.nested import map_fields
from batchner.corpus.records import pack_schema
from batchner.corpus.schema import FROM_TABLE, storable
from batchner.corpus.storage import Storage, endpoint, is_url
from batchner.errors import BatchnerError, UsageError

if TYPE_CHECKING:
    from deltalake import DeltaTable

T = TypeVar("T")
Partition = tuple[tuple[str, str | None], ...]

SAVED_STATE = "state.json"
_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-.*)(\.gz)?\.metadata\.json(\.gz)?")
_EXPORT_REMEDY = "Write its current rows to a folder of plain Parquet files, and give that."
# Deletion vectors and column mapping are listed by many tables that make no use of them.
_HARMLESS_DELTA_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}


class Table(NamedTuple):
    root: str
    format: str
    #: The paths of its current files, sorted, each with its partition values.
    files: list[tuple[str, Partition]]
    #: Of a Delta table: its packed schema, and the id that it keeps wherever it is moved.
    schema: str = ""
    id: str = ""

    def files_at(self, path: str) -> list[tuple[str, Partition]]:
        """Those that are this file, or lie in this folder."""
        if path == self.root:
            return self.files

        def index(bound: str) -> int:
            return bisect_left(self.files, bound, key=lambda file: file[0])

        named = self.files[index(path) : index(f"{path}\0")]
        return named or self.files[index(f"{path}/") : index(f"{path}0")]  # "0" follows "/"


def is_delta_table(storage: Storage, folder: str) -> bool:
    return bool(storage.visible_entry(f"{folder}/_delta_log"))


def open_table(storage: Storage, root: str) -> Table | None:
    """None for an ordinary folder."""
    if is_delta_table(storage, root):
        return _open_delta(root)
    if storage.visible_entry(f"{root}/.hoodie"):
        raise UsageError(f"{root}: Hudi tables are not read. {_EXPORT_REMEDY}")
    metadata = storage.visible_entry(f"{root}/metadata")
    names = storage.names(f"{root}/metadata") if metadata and metadata.is_folder else []
    if any(map(_ICEBERG_METADATA.fullmatch, names)):
        raise UsageError(f"{root}: Iceberg tables are not read. {_EXPORT_REMEDY}")
    if all(storage.visible_entry(f"{root}/{name}") for name in ("dataset_info.json", SAVED_STATE)):
        return _open_saved_dataset(storage, root)
    return None


class _SavedFile(msgspec.Struct):
    filename: str


class _SavedState(msgspec.Struct):
    files: list[_SavedFile] = msgspec.field(name="_data_files")


class _SavedSplits(msgspec.Struct):
    splits: list[str]


def _open_saved_dataset(storage: Storage, root: str) -> Table:
    """`save_to_disk` leaves old shards and splits, and the caches of `map`, beside the current."""
    parent, _, split = root.rpartition("/")
    index = f"{parent}/dataset_dict.json"
    if storage.visible_entry(index) and split not in _saved(index, _SavedSplits).splits:
        return Table(root, "arrow", [])
    files = _saved(f"{root}/{SAVED_STATE}", _SavedState).files
    return Table(root, "arrow", sorted((f"{root}/{file.filename}", ()) for file in files))


def _saved(path: str, kind: type[T]) -> T:
    with InputFile.at(path).open() as stream:
        try:
            return msgspec.json.decode(stream.read(), type=kind)
        except msgspec.DecodeError:
            raise UsageError(f"{path} is damaged. Save the dataset again.") from None


def _open_delta(root: str) -> Table:
    try:
        import deltalake
    except ImportError:
        raise UsageError(
            f"{root}: This is a Delta table, and reading one takes deltalake. "
            "Install it with: pip install 'batchner[delta]'"
        ) from None
    try:
        table = deltalake.DeltaTable(root, storage_options=_storage_options(root))
        schema = storable(pa.schema(table.schema().to_arrow()))
        actions = pa.table(table.get_add_actions(flatten=True))
        _check_features(table, actions, root)
    except deltalake.exceptions.DeltaError as error:
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, deltalake.exceptions.DeltaProtocolError) or "Unsupported" in cause:
            raise UsageError(
                f"{root}: deltalake cannot read this Delta table ({cause}). {_EXPORT_REMEDY}"
            ) from None
        raise BatchnerError(
            f"{root}: Cannot read the log of this Delta table ({cause}). "
            "Run again once it is whole and readable."
        ) from None
    keys = table.metadata().partition_columns
    values = [actions[f"partition.{key}"].cast(pa.string()).to_pylist() for key in keys]
    files = [
        (_absolute(root, path), tuple(zip(keys, row, strict=True)))
        for path, *row in zip(actions["path"].to_pylist(), *values, strict=True)
    ]
    fields = [
        field.with_metadata(FROM_TABLE) if field.name in keys else map_fields(field, _marked_time)
        for field in schema
    ]
    packed = pack_schema(pa.schema(fields))
    return Table(root, "parquet", sorted(files), packed, str(table.metadata().id))


def _storage_options(root: str) -> dict[str, str]:
    """deltalake reads the other AWS_ variables itself."""
    if not is_url(root) or not (address := endpoint()):
        return {}
    return {"AWS_ENDPOINT_URL": address, "AWS_ALLOW_HTTP": "true"}


def _check_features(table: "DeltaTable", actions: pa.Table, root: str) -> None:
    features = set(table.protocol().reader_features or ())
    if unknown := features - _HARMLESS_DELTA_FEATURES:
        feature, remedy = ", ".join(sorted(unknown)), _EXPORT_REMEDY
    elif table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        feature, remedy = "column mapping", _EXPORT_REMEDY
    elif "deletionVectors" in features and len(actions["deletion_vector.storageType"].drop_null()):
        feature, remedy = "deletion vectors", "Apply them with REORG TABLE ... APPLY (PURGE)."
    else:
        return
    raise UsageError(
        f"{root}: This Delta table uses {feature}, which batchner cannot read. {remedy}"
    )


def _absolute(root: str, uri: str) -> str:
    """A shallow clone refers to the files of another table."""
    path = re.sub(r"^file:/+", "/", re.sub(r"^s3[an]:", "s3:", unquote(uri)))
    return path if is_url(path) else os.path.join(root, path)  # noqa: PTH118 (keeps s3://)


def _marked_time(field: pa.Field) -> pa.Field:
    return field.with_metadata(FROM_TABLE) if pa.types.is_timestamp(field.type) else field

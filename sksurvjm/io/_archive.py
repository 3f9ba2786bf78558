"""The container: a zip whose manifest holds the format's version and a checksum of every other member."""

import hashlib
import io
import json
import os
import secrets
import shutil
import struct
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TypeAlias

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

FORMAT, VERSION = "sksurvjm model", 2
MANIFEST, DESCRIPTION, ARRAYS, FOREIGN = "manifest.json", "model.json", "arrays.bin", "steps.skops"
METADATA = "metadata.json"
MAX_BYTES = 2**30
# Parsed JSON takes many times the memory of its text, so the description gets this share of the limit.
_DESCRIPTION_SHARE = 16
_MOST_MANIFEST_BYTES = 2**16
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError, ValueError)


class ModelFileError(ValueError):
    """A file is not a whole, unaltered model file that this release can open as asked.

    Attributes
    ----------
    untrusted : list of str
        If that is what stops the file from loading, the types that `trusted` must list.

    Examples
    --------
    >>> import io
    >>> import sksurvjm as sj
    >>> try:
    ...     sj.load(io.BytesIO(b"not a model"))
    ... except sj.ModelFileError as error:
    ...     print(error)
    The file is cut short or damaged, or is not a model file ...
    """

    untrusted: Sequence[str] = ()


def pack(members: dict[str, bytes]) -> bytes:
    """Return the archive of some members; the same members always give the same bytes."""
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    manifest = json.dumps({"format": FORMAT, "version": VERSION, "sha256": digests}, indent=1).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {MANIFEST: manifest, **members}.items():
            info = zipfile.ZipInfo(name)
            info.external_attr = 0o644 << 16
            archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def write(content: bytes, file: File) -> None:
    """Write to a file object, or put a whole new file in the place of any earlier one."""
    if not isinstance(file, str | os.PathLike):
        file.write(content)
        return
    if Path(file).exists() and not Path(file).is_file():
        # A pipe or a device is written to. Replacing it would cut off whoever reads it.
        Path(file).write_bytes(content)
        return
    path = Path(file).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r} to save the model in.")
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as stream:
            if path.is_file():
                shutil.copymode(path, draft)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def unpack(file: File, max_bytes: int) -> tuple[int, dict[str, bytes]]:
    """Return the format's version, and the checked members. Nothing is unpacked before its size is known."""
    with ExitStack() as stack:
        stream = stack.enter_context(open(file, "rb")) if isinstance(file, str | os.PathLike) else file
        if isinstance(stream, io.TextIOBase) or not hasattr(stream, "read"):
            raise TypeError(
                f'Give a path, or a file opened with "rb" (io.BytesIO for bytes); got {type(file).__name__}.'
            )
        if not stream.seekable():
            stream = io.BytesIO(content := stream.read(max_bytes + 1))
            _check_size("The file", len(content), max_bytes, max_bytes)
        try:
            return _members(stack.enter_context(zipfile.ZipFile(stream)), max_bytes)
        except ModelFileError:
            raise
        except _ZIP_ERRORS as error:
            raise ModelFileError(
                f"The file is cut short or damaged, or is not a model file ({error}). Copy it again, or save "
                "the model with sksurvjm.save."
            ) from None


def _members(archive: zipfile.ZipFile, max_bytes: int) -> tuple[int, dict[str, bytes]]:
    listed = archive.infolist()
    sizes = {info.filename: info.file_size for info in listed}
    if not 0 < sizes.get(MANIFEST, 0) <= _MOST_MANIFEST_BYTES:
        raise ModelFileError(f"This zip is not a model file: it has no {MANIFEST} of the right size.")
    version, digests = _read_manifest(_read(archive, MANIFEST))
    known = {DESCRIPTION, ARRAYS} <= digests.keys() <= {DESCRIPTION, ARRAYS, FOREIGN, METADATA}
    if not known or len(sizes) < len(listed) or sizes.keys() != {MANIFEST, *digests}:
        raise ModelFileError("The file was altered: its members are not those that its manifest lists.")
    _check_size("Unpacked, the file", sum(sizes.values()), max_bytes, max_bytes)
    for name in (DESCRIPTION, METADATA):
        _check_size(f"Its {name}", sizes.get(name, 0), max_bytes // _DESCRIPTION_SHARE, max_bytes)
    members = {name: _read(archive, name) for name in digests}
    for name, content in members.items():
        if hashlib.sha256(content).hexdigest() != digests[name]:
            raise ModelFileError(f"The file was altered or damaged: the checksum of {name} does not match.")
    return version, members


def _check_size(what: str, size: int, limit: int, max_bytes: int) -> None:
    if size > limit:
        raise ModelFileError(
            f"{what} is too large: {size:,} bytes, where max_bytes={max_bytes:_} allows {limit:,}. If you "
            "expect so large a model, raise max_bytes."
        )


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ModelFileError(f"The file was altered: {name} is neither stored nor deflated.")
    with archive.open(info) as member:
        # Only a read of a stated length bounds the work on a member that understates its size.
        return member.read(info.file_size)


def _read_manifest(content: bytes) -> tuple[int, dict[str, object]]:
    manifest = json.loads(content)
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ModelFileError(f"This zip is not a model file: its {MANIFEST} is of something else.")
    version, digests = manifest.get("version"), manifest.get("sha256")
    if type(version) is int and version > VERSION:
        raise ModelFileError(
            f"The file has format version {version}, which is newer than the {VERSION} that this release "
            "reads. Upgrade sksurvjm."
        )
    if type(version) is not int or version < 1 or not isinstance(digests, dict):
        raise ModelFileError(f"The file was altered: its {MANIFEST} has no valid version and checksums.")
    return version, digests

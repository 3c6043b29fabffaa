"""Which format a file has: by its first bytes when it is read, by its name when it is written."""

import codecs
from pathlib import Path

from gridood.errors import DataError
from gridood.tasks.files.npz import read_npz, write_npz
from gridood.tasks.problems import StoredProblems

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}

_SAVEZ = "save the arrays under their keys with numpy.savez"
_OTHER_FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    b"\x93NUMPY": f"a .npy file, which holds a single array, and not an .npz file; {_SAVEZ}",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        f"a pickle or an old PyTorch file, and not an .npz file; {_SAVEZ}"
    ),
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook; save the sheet as CSV UTF-8",
    (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "compressed; unpack it",
    b"\x89HDF": f"an HDF5 file; {_SAVEZ}",
    b"MATLAB 5.0 MAT": f"a MATLAB file; {_SAVEZ}",
    b"MATLAB 7.3 MAT": f"a MATLAB file; {_SAVEZ}",
    (b"PAR1", b"ARROW1"): "a Parquet or Arrow file; save the table as CSV",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
}


def read_file(path: Path, context_length: int, operations: tuple[str, ...] = ()) -> StoredProblems:
    """The problems of an .npz file or a table. Raises DataError, which names what is wrong."""
    if is_archive(path):
        return read_npz(path, context_length, operations)
    from gridood.tasks.files.sheets import read_sheet  # Only tables need pandas.

    return read_sheet(path, context_length, operations)


def is_archive(path: Path) -> bool:
    """Whether the file is an .npz archive or a table. Anything else raises DataError."""
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "a pipe or a device"
            raise DataError(f"{path} is {kind}; expected an .npz file or a CSV")
        with path.open("rb") as file:
            start = file.read(32)
        if not start:
            raise DataError(f"{path} is empty")
        for marks, kind in _OTHER_FORMATS.items():
            if start.startswith(marks):
                raise DataError(f"{path} is {kind}")
        if start.startswith((b"PK\3\4", b"PK\5\6")):
            return True
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from error
    if path.suffix.lower() == ".npz":
        raise DataError(f"{path} is damaged, or not an .npz file: it does not start as one")
    if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b'["', b"[{", b"[[")):
        raise DataError(f"{path} is a JSON file; expected an .npz file or a CSV")
    return False


def write_file(path: Path, stored: StoredProblems, operations: tuple[str, ...] = ()) -> None:
    """Writes the format that the name ends in."""
    if (suffix := path.suffix.lower()) not in (".npz", *_SEPARATORS):
        raise DataError(f"{path}: expected a name that ends in .npz or {' or '.join(_SEPARATORS)}")
    if suffix == ".npz":
        write_npz(path, stored, operations)
    else:
        from gridood.tasks.files.sheets import write_sheet

        write_sheet(path, stored, operations, _SEPARATORS[suffix])

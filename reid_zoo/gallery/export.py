"""Writing a gallery's entries for other programs: NumPy, CSV and FAISS."""

import csv
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np

from reid_zoo.data.spreadsheets import as_cell
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath, staged_private
from reid_zoo.gallery.entries import Filter
from reid_zoo.gallery.store import Transaction


def export(transaction: Transaction, path: StrPath) -> int:
    """Write the format that the name's ending asks for, and return the number of entries."""
    writers: dict[str, Callable[[Transaction, Path], None]] = {
        ".npz": _write_npz,
        ".npy": _write_npy,
        ".csv": _write_csv,
        ".faiss": _write_faiss,
        ".index": _write_faiss,
    }
    write = writers.get(Path(path).suffix.lower())
    if write is None:
        raise ReidError(f"cannot tell the format of {path}; end its name in {', '.join(writers)}")
    with staged_private(path) as staging:
        write(transaction, staging)
    return transaction.header().size


def _write_npy(transaction: Transaction, path: Path) -> None:
    held = transaction.header()
    header = {"descr": "|u1", "fortran_order": False, "shape": (held.size, held.bits // 8)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(codes.tobytes() for _, codes in transaction.scan())


def _write_npz(transaction: Transaction, path: Path) -> None:
    header, ids = transaction.header(), transaction.select(Filter())
    entries = transaction.records(ids).values()
    codes = np.empty((0, header.bits // 8), np.uint8)
    with path.open("wb") as file:
        np.savez(
            file,
            codes=np.concatenate([codes, *(chunk for _, chunk in transaction.scan())]),
            ids=ids,
            people=np.array([entry.person or "" for entry in entries], str),
            cameras=np.array([entry.camera or "" for entry in entries], str),
            times=np.array([entry.seconds for entry in entries]),
            boxes=np.array([entry.box or (np.nan,) * 4 for entry in entries]).reshape(-1, 4),
            sources=np.array([entry.source or "" for entry in entries], str),
            model=header.model,
            fingerprint=header.fingerprint,
        )


def _write_csv(transaction: Transaction, path: Path) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            ("id", "person", "camera", "time", "left", "top", "right", "bottom", "source", "code")
        )
        for ids, codes in transaction.scan():
            for entry, code in zip(transaction.entries(ids), codes, strict=True):
                person, camera, source = map(as_cell, (entry.person, entry.camera, entry.source))
                time, box = entry.time and entry.time.isoformat(), entry.box or (None,) * 4
                writer.writerow((entry.id, person, camera, time, *box, source, code.tobytes().hex()))


def _write_faiss(transaction: Transaction, path: Path) -> None:
    """An IndexBinaryIDMap around an IndexBinaryFlat, so that FAISS answers with the gallery's ids."""
    bits, size = transaction.header().bits, transaction.header().size
    header = struct.pack("<iiq?i", bits, bits // 8, size, True, 1)  # trained, and FAISS's default metric
    with path.open("wb") as file:
        file.write(b"IBMp" + header + b"IBxF" + header + struct.pack("<Q", size * bits // 8))
        file.writelines(codes.tobytes() for _, codes in transaction.scan())
        file.write(struct.pack("<Q", size) + transaction.select(Filter()).astype("<i8").tobytes())

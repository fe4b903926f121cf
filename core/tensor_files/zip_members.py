"""Finds where the bytes of a member of a zip archive lie."""

import struct
import zipfile
from pathlib import Path
from typing import IO

from gpubench.tensor_files.stored import ByteRange

ZIP_START = b"PK\x03\x04"
_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and the extra field


def locate_uncompressed(stream: IO[bytes], member: zipfile.ZipInfo, file: Path) -> ByteRange:
    """Returns the place in `file`, which `stream` reads, of a member that is not compressed."""
    stream.seek(member.header_offset)
    signature, name_bytes, extra_bytes = _HEADER.unpack(stream.read(_HEADER.size))
    if signature != ZIP_START:
        raise ValueError(f"the header of {member.filename} is damaged")
    crc32 = member.CRC or None  # torch writes 0 where checksums are turned off
    return ByteRange(file, stream.tell() + name_bytes + extra_bytes, member.file_size, crc32)

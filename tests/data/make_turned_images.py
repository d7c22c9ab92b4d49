"""Write an image with each EXIF orientation, and Pillow's upright form of it, in tests/data/images/turned."""

import struct
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

FOLDER = Path(__file__).parent / "images/turned"
ORIENTATION = 0x0112


def write(name: str, **metadata: bytes) -> None:
    """The expected pixels are in NAME.upright.png, which has no orientation."""
    pixels = np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8)
    Image.fromarray(pixels).save(FOLDER / name, quality=100, subsampling=0, **metadata)
    upright = ImageOps.exif_transpose(Image.open(FOLDER / name))
    Image.fromarray(np.asarray(upright)).save(FOLDER / f"{name}.upright.png")


def exif(code: int, order: str) -> bytes:
    tags = Image.Exif()
    tags.endian = order
    tags[0x010F] = "A maker"
    tags[ORIENTATION] = code
    return tags.tobytes()


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for code in range(1, 9):
        write(f"{code}.jpg", exif=exif(code, "<>"[code % 2]))
        write(f"{code}.png", exif=exif(code, "><"[code % 2]))
    xmp = b'<rdf:Description tiff:Orientation="8"/>'
    write("xmp.jpg", xmp=xmp)
    write("exif-before-xmp.jpg", exif=exif(3, ">"), xmp=xmp)
    write("out-of-range.jpg", exif=exif(9, ">"))
    write("long.jpg", exif=b"Exif\0\0MM\0*" + struct.pack(">IHHHIII", 8, 1, ORIENTATION, 4, 1, 6, 0))
    write("entries-missing.jpg", exif=b"Exif\0\0II*\0" + struct.pack("<IHHHII", 8, 999, ORIENTATION, 3, 1, 6))
    write("directory-outside.jpg", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")
    write("entry-cut.jpg", exif=exif(6, "<")[:34])

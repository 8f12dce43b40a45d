"""Saves one 48x32 picture, with a different grey in each quarter, in the forms that users have. Needs Pillow."""

from pathlib import Path

from PIL import Image

here = Path(__file__).parent
grey = Image.frombytes("L", (2, 2), bytes([0, 85, 170, 255])).resize((48, 32), Image.Resampling.NEAREST)
rgb = grey.convert("RGB")
rgba = rgb.copy()
rgba.putalpha(100)

rgb.save(here / "progressive.jpg", progressive=True)
rgb.save(here / "lossy.webp", quality=100)
rgb.convert("CMYK").save(here / "cmyk.jpg")
rgb.convert("CMYK").save(here / "cmyk.tiff", compression="tiff_lzw")
rgb.quantize(4).save(here / "palette.png")
rgb.quantize(4).save(here / "palette.bmp")
rgb.save(here / "lzw.tiff", compression="tiff_lzw")
rgba.save(here / "alpha.png")
grey.save(here / "grey.jpg")
Image.frombytes("I;16", grey.size, bytes(v for v in grey.tobytes() for _ in range(2))).save(here / "deep.png")

turn = Image.Transpose
undo = [turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM, turn.TRANSPOSE]
undo += [turn.ROTATE_90, turn.TRANSVERSE, turn.ROTATE_270]
for orientation, stored in enumerate([rgb, *map(rgb.transpose, undo)], 1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for suffix in ["jpg", "png", "webp", "tiff"] if orientation == 6 else ["jpg"]:
        stored.save(here / f"orientation-{orientation}.{suffix}", exif=exif, lossless=True)

"""Decoding one image file to the intensities that a viewer shows."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from orchestrator.errors import InputError

MAX_PIXELS = 8192 * 8192
_LUMINANCE_WEIGHTS = (0.299, 0.587, 0.114)
_PIXEL_LIMIT_MESSAGE = f"exceeds the limit of {MAX_PIXELS:,} pixels"
_EXIF_ORIENTATION_TAG = 0x0112
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Entry 255 of the PASCAL VOC palette. In such a file the palette indices are the labels.
_VOC_VOID_COLOR = [224, 224, 192]
# For each value of the EXIF and TIFF orientation tag: whether to transpose, then to flip rows, then to flip columns.
_ORIENTATIONS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def read_frame(path: Path) -> np.ndarray:
    """Return a frame's luminance, shape (H, W). The dtype is uint8 only for files of up to 8 bits a sample."""
    pixels = _read_pixels(path, is_mask=False)
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] < 3 or (pixels[..., :3] == pixels[..., :1]).all():
        return pixels[..., 0]
    if pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels[..., :3]).convert("L"))
    return pixels[..., :3] @ _LUMINANCE_WEIGHTS


def read_mask_values(path: Path) -> np.ndarray:
    """Return a mask file's values, shape (H, W).

    In a color file the brightest channel counts, since pure red or blue has little luminance. Transparent pixels are 0.
    """
    pixels = _read_pixels(path, is_mask=True)
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] == 3:
        return pixels.max(axis=2)
    alpha = pixels[..., -1]
    is_opaque = alpha > alpha.max() / 2
    values = np.where(is_opaque, pixels[..., :-1].max(axis=2), 0)
    if values.any() or is_opaque.all():
        return values
    return alpha  # black on a transparent background


def _read_pixels(path: Path, is_mask: bool) -> np.ndarray:
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in _TIFF_SIGNATURES
        pixels = _decode_tiff(path) if is_tiff else _decode_with_pillow(path, is_mask)
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise ValueError("some pixels are NaN or infinite")
    except (OSError, ValueError, SyntaxError, RuntimeError, LookupError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    return pixels


def _validate_size(width: int, height: int, page_count: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}x{height} {_PIXEL_LIMIT_MESSAGE}")
    if page_count > 1:
        raise ValueError("the file has several pages; save one frame per file")


def _decode_with_pillow(path: Path, is_mask: bool) -> np.ndarray:
    try:
        image_file = Image.open(path)
    except Image.DecompressionBombError:
        raise ValueError(f"the image {_PIXEL_LIMIT_MESSAGE}") from None
    except Image.UnidentifiedImageError:
        raise ValueError("not an image") from None
    with image_file as image:
        page_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        _validate_size(image.width, image.height, page_count)
        # Pillow would reduce 16-bit color to 8 bits.
        if image.format == "PNG" and image.mode.startswith("RGB") and ";16" in str(image.tile[:1]):
            import imagecodecs

            return _orient_pixels(
                imagecodecs.png_decode(path.read_bytes()), image.getexif().get(_EXIF_ORIENTATION_TAG, 1)
            )
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            return np.asarray(image)
        if is_mask and image.mode == "P" and (image.getpalette() or [])[765:] == _VOC_VOID_COLOR:
            return np.asarray(image)
        return np.asarray(image.convert("RGBA" if is_mask and image.mode not in ("L", "1") else "L"))


def _decode_tiff(path: Path) -> np.ndarray:
    """Decode with tifffile, since Pillow misreads signed, unsigned 32-bit and deep white-is-zero samples."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        page_count = sum(not getattr(other, "is_reduced", False) for other in file.pages[:3])
        _validate_size(page.imagewidth, page.imagelength, max(page_count, page.imagedepth))
        photometric = tifffile.PHOTOMETRIC(page.photometric).name
        if photometric in ("SEPARATED", "YCBCR", "CIELAB"):  # other color spaces, which Pillow converts
            return _decode_with_pillow(path, is_mask=False)
        if photometric not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE") or page.sampleformat > 3:
            raise ValueError(f"TIFF files with {photometric} {page.dtype} samples are not supported")
        pixels = page.asarray()
        if "S" in page.axes:
            pixels = np.moveaxis(pixels, page.axes.index("S"), -1)
        if photometric == "PALETTE":
            pixels = _apply_colormap(pixels, np.asarray(page.colormap), page.bitspersample)
        elif page.bitspersample < 8:
            pixels = pixels.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
        if photometric == "MINISWHITE":
            pixels = _invert_intensities(pixels if pixels.ndim == 2 else pixels[..., 0])
        elif photometric == "MINISBLACK" and pixels.ndim == 3 and pixels.shape[2] > 3:
            raise ValueError(f"the file has {pixels.shape[2]} bands; save one band per file")
        return _orient_pixels(pixels, page.tags.valueof("Orientation", 1))


def _apply_colormap(indices: np.ndarray, colormap: np.ndarray, bit_count: int) -> np.ndarray:
    if bit_count <= 8:  # entries have 16 bits, though some writers fill only the lower 8
        colormap = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8)
    return colormap.T[indices.astype(np.intp)]


def _invert_intensities(pixels: np.ndarray) -> np.ndarray:
    return 1 - pixels if pixels.dtype.kind == "f" else np.invert(pixels)


def _orient_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    transpose, flip_rows, flip_columns = _ORIENTATIONS.get(orientation, (False, False, False))
    if transpose:
        pixels = pixels.swapaxes(0, 1)
    if flip_rows:
        pixels = pixels[::-1]
    if flip_columns:
        pixels = pixels[:, ::-1]
    return np.ascontiguousarray(pixels)

"""A user's photograph as a square of pixels."""

import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from gridood.errors import DataError, one_line

_BACKGROUND = (128, 128, 128, 255)
# A few hot pixels, or those that stand for "no data", must not turn all the others black.
_OUTLIERS = 0.001


def read_photograph(path: Path, side: int) -> Tensor:
    """Its central square, upright and resized, as bytes (side, side, 3). Raises DataError."""
    try:
        # Pillow warns of large images that it then reads, and refuses those of twice that size.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            # Given a path, Pillow maps the file, and then scrambles a grey TIFF that is turned.
            with path.open("rb") as file, Image.open(file) as image:
                if min(image.size) < side:
                    found = f"{image.width} × {image.height} pixels"
                    raise DataError(f"{path} is too small: it has {found}, and needs {side} a side")
                ImageOps.exif_transpose(image, in_place=True)
                square = ImageOps.fit(_in_colour(image), (side, side), Image.Resampling.LANCZOS)
    except UnidentifiedImageError as error:
        raise DataError(f"{path} is no image that Pillow can read, such as JPEG or PNG") from error
    except Image.DecompressionBombError as error:
        most = f"{2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
        raise DataError(f"{path} is too large: save a copy with at most {most}") from error
    except DataError:
        raise
    except (OSError, ValueError, SyntaxError, RuntimeError) as error:
        raise DataError(f"cannot read {path}: {one_line(error)}") from error
    return torch.from_numpy(np.array(square))


def _in_colour(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        levels = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
        low, high = np.quantile(levels, (_OUTLIERS, 1 - _OUTLIERS), method="nearest")
        levels = levels.clip(low, high) - low
        image = Image.fromarray((levels * (255 / (levels.max() or 1))).round().astype(np.uint8))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, _BACKGROUND)
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")  # A copy can take 700 MB.

"""Thumbnails for self-contained pages."""

import io
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from usb_acr.io.decoding import convert_to_rgb, decode_image
from usb_acr.io.image_reader import run_in_threads
from usb_acr.io.view_spec import ViewSpec


def create_thumbnails(paths: Sequence[str], spec: ViewSpec, max_side: int, max_bytes: int) -> dict[str, str]:
    """A data URL of at most `max_bytes` for each readable path, without the file's metadata."""
    urls, spec = dict[str, str](), replace(spec, size=max_side, drafts=True)

    def create_thumbnail(i: int) -> None:
        with suppress(Exception):  # the page then shows only the file's name
            image, side = convert_to_rgb(decode_image(paths[i], spec), spec), max_side
            image.info.clear()
            while paths[i] not in urls or len(urls[paths[i]]) > max_bytes:
                image.thumbnail((side, side))
                image.save(file := io.BytesIO(), "WEBP", quality=75, method=2)
                urls[paths[i]] = f"data:image/webp;base64,{b64encode(file.getvalue()).decode()}"
                side = side * 3 // 4

    run_in_threads(create_thumbnail, range(len(paths)))
    return urls

"""Finding image files. Everything is sorted by name, so nothing depends on the file system's order."""

import os
from collections import Counter
from pathlib import Path

from usb_acr.console import print_notice
from usb_acr.errors import UserError
from usb_acr.io.class_names import group_by_class

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"),
    *(".heic", ".heif", ".hif"),
    *(".avif", ".jp2", ".jxl"),  # if Pillow lacks these, they are reported as unreadable, and not skipped
)
SYSTEM_FILES = "__MACOSX", "@eaDir", "__pycache__", "Thumbs.db", "desktop.ini"


class ImageLister:
    """Walks directories, and records the files in them that are not images."""

    def __init__(self) -> None:
        self.skipped_files: dict[str, None] = {}  # an ordered set

    def list_images(self, directory: Path) -> list[str]:
        """At any depth, following symlinks, and without hidden files."""
        if not directory.is_dir():
            raise UserError(f"The directory {directory} does not exist. Check the path.")
        children, images = self.list_entries(directory)
        stack = [(child, {directory.resolve()}) for child in children]
        while stack:
            directory, ancestors = stack.pop()
            if any(path.is_relative_to(directory.resolve()) for path in ancestors):
                raise _create_loop_error(directory)
            children, files = self.list_entries(directory)
            stack += [(child, {*ancestors, directory.resolve()}) for child in children]
            images += files
        return sorted(images)

    def list_classes(self, directory: Path) -> dict[str, list[str]]:
        """The files of each class directory."""
        if not directory.is_dir():
            raise UserError(f"The directory {directory} does not exist. It should hold one for each class.")
        children, images = self.list_entries(directory)
        if images:
            raise UserError(f"{images[0]} has no class. Move each image in {directory} into a class directory.")
        return group_by_class((child.name, self.list_images(child)) for child in children)

    def list_entries(self, directory: Path) -> tuple[list[Path], list[str]]:
        """The subdirectories and the images that are directly in `directory`."""
        children, images = [], []
        try:
            with os.scandir(directory) as entries:
                for entry in (x for x in entries if not x.name.startswith(".") and x.name not in SYSTEM_FILES):
                    if entry.name.lower().endswith(IMAGE_SUFFIXES) and not entry.is_dir():
                        images.append(entry.path)
                    elif entry.is_symlink() and not Path(entry.path).exists():
                        raise UserError(f"{entry.path} is a broken symlink. Fix or remove it.")
                    elif not entry.is_dir():
                        self.skipped_files[entry.path] = None
                    elif entry.is_symlink() and directory.resolve().is_relative_to(Path(entry.path).resolve()):
                        raise _create_loop_error(Path(entry.path))
                    else:
                        children.append(Path(entry.path))
        except OSError as error:
            raise UserError(f"Cannot list {error.filename}: {error.strerror}. Fix or remove it.") from None
        return sorted(children), sorted(images)

    def report_skipped_files(self) -> None:
        if suffixes := Counter(Path(path).suffix.lower() or "with no suffix" for path in self.skipped_files):
            counts = ", ".join(f"{count} {suffix}" for suffix, count in suffixes.most_common())
            print_notice(f"These files are not read as images, and are skipped: {counts}.")


def _create_loop_error(link: Path) -> UserError:
    return UserError(f"{link} is a symlink to a directory that contains it. Remove the symlink.")

"""Finding image files."""

from usb_acr.io.listing import ImageLister


def test_hidden_system_and_non_image_files_are_skipped(tmp_path):
    images = ["a.png", "x/y/b.png"]
    for name in *images, "._a.png", ".DS_Store", "notes.txt", ".ipynb_checkpoints/a.png", "__MACOSX/c.png":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert ImageLister().list_images(tmp_path) == [str(tmp_path / name) for name in images]

from tests.inference.conftest import digits_run, digits_test_set, image_files  # noqa: F401

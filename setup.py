"""The project is described in pyproject.toml. This lists its packages, with config/ as one of them."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["usb_acr*"]), "usb_acr.config"],
    package_dir={"usb_acr.config": "config"},
)

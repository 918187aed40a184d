"""For catkin only. pip uses the pyproject.toml at the top of the repository."""

from setuptools import find_packages, setup

setup(
    name="depthrig",
    version="0.2.1",
    package_dir={"": "src"},
    packages=find_packages("src"),
    package_data={"": ["py.typed", "*.html", "*.css", "*.js"]},
)

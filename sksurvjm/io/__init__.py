"""The model file."""

from sksurvjm.io._archive import ModelFileError
from sksurvjm.io._file import load, load_metadata, load_recipe, save

__all__ = ["ModelFileError", "load", "load_metadata", "load_recipe", "save"]

"""The model file, and the recipe that reads a study's tables."""

from sksurvjm.io._archive import ModelFileError
from sksurvjm.io._file import load, load_metadata, load_recipe, save
from sksurvjm.io._recipe import Recipe

__all__ = ["ModelFileError", "Recipe", "load", "load_metadata", "load_recipe", "save"]

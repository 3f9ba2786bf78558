from importlib.metadata import version as installed_version

project = "sksurvjm"
release = installed_version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "literal"
# Docstrings quote Python strings outside code.
smartquotes = False

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

# The docstrings give the types, in words.
autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["site.css"]

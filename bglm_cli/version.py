"""The version, kept apart from the package's root, which imports the API."""

__version__ = "0.5.0"

"""Drawing figures. A drawing takes a `Figure` and returns a `Sheet`; `painting.DRAWINGS` lists them.

Importing this package does not load matplotlib.
"""

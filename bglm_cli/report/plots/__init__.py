"""Drawing figures. A drawing takes a `Figure` and returns a `Sheet`; its `kind` names it.

Importing this package does not load matplotlib.
"""

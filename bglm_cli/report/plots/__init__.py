"""Drawing figures. A figure's kind is `module.function` in this package, or `module` for its `draw`.

A drawing takes the `Figure` and returns a `Sheet`. Importing this package does not load matplotlib.
"""

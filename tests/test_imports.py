"""No module imports itself through others, not even late or for annotations alone."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_the_package_has_no_circle_of_imports():
    graph = grimp.build_graph("bglm_cli", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" is imported by ".join(error.args[1]))

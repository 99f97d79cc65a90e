"""What a small fit loads and leaves behind."""

import gc
import weakref

from tests.engine.programs import python
from tests.models import grouped_table, model_of

LOADED = """
from bglm_cli.cli.startup import load_libraries
load_libraries()
import gc, bglm_cli.fitting.fit, bglm_cli.analysis.summary.fit
slow = {"scipy.linalg", "scipy.optimize", "scipy.stats", "matplotlib", "numpy.f2py.rules"}
print(slow & set(sys.modules), gc.isenabled())
np.testing.assert_equal(1, 1)
"""


def test_a_fit_loads_no_library_that_few_models_need():
    assert python(LOADED).communicate() == ("set() True\n", "")


def test_a_table_goes_with_its_model_without_a_garbage_collection():
    gc.disable()
    try:
        model = model_of(grouped_table(), "y ~ x + (1 | g)")
        table = weakref.ref(model.dataset.frame)
        del model
        assert table() is None
    finally:
        gc.enable()

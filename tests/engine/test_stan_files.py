import numpy as np
import pytest

from bglm_cli.engine.stan_files import read_blocks


@pytest.mark.parametrize("rows", [3, 20_000])
def test_every_double_comes_back_exactly_and_a_torn_line_is_dropped(rows, tmp_path):
    random = np.random.default_rng(1)
    table = random.normal(size=(rows, 3)) * 10.0 ** random.integers(-300, 300, (rows, 3))
    table[0] = np.inf, -np.inf, 5e-324
    lines = "".join(",".join(f"{value:.17g}" for value in row) + "\n" for row in table)
    path = tmp_path / "draws.csv"
    path.write_text(f"# settings\na,b,c\n# adapted\n{lines}nan,-nan,0\n\n# timing\n1,2,3.1")
    names, blocks = zip(*read_blocks(path), strict=True)
    assert names[0] == ["a", "b", "c"]
    np.testing.assert_array_equal(np.concatenate(blocks), [*table, [np.nan, np.nan, 0]])

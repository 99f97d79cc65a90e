"""The numbers behind plots and sentences, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from bglm_cli.analysis.density import density_curve
from bglm_cli.analysis.summary.meta_analysis import typical_variance
from bglm_cli.report.finding import Figure, paged
from bglm_cli.report.findings.chain_figures import autocorrelations, pairs_figure, rank_shares
from bglm_cli.report.plots.painting import paint
from bglm_cli.report.prose.wording import in_words, share_text, with_interval


@pytest.mark.parametrize(
    ("truth", "bounds"),
    [
        (stats.norm(1e9, 1), ()),
        (stats.halfnorm(), (0,)),
        (stats.uniform(-1, 2), (-1, 1)),
        (stats.cauchy(), ()),
    ],
)
def test_density_follows_the_truth_up_to_its_bounds(truth, bounds):
    x, heights = density_curve(truth.ppf((np.arange(40_000) + 0.5) / 40_000), *bounds)
    assert heights == pytest.approx(truth.pdf(x), abs=0.02)


def test_a_constant_has_no_density():
    assert len(density_curve(np.full(10, 3.0))[0]) == 0


def test_ranks_show_a_chain_that_stands_apart():
    shares = rank_shares(np.arange(200.0).reshape(1, 2, 100))
    assert shares[0].tolist() == [[2] * 10 + [0] * 10, [0] * 10 + [2] * 10]


def test_autocorrelation_equals_rs_acf():
    # acf(1:5, plot = FALSE)
    assert autocorrelations(np.arange(1.0, 6)[None, None])[0, 0] == pytest.approx([1, 0.4, -0.1, -0.4, -0.4])


def test_pairs_show_the_parameter_where_divergences_gather_and_all_of_them():
    draws = np.random.default_rng(1).lognormal(size=(8, 4, 1000))
    divergent = draws[7] < np.quantile(draws[7], 0.01)
    figure = pairs_figure(list("abcdefgh"), draws, divergent, [True] * 8)
    assert figure.data["names"][-1] == "h"
    assert figure.data["divergent"].shape == (5, 40)
    assert b"divergent transitions (40)" in paint(figure, ["svg"])["svg"]


def test_typical_variance_is_that_of_higgins_and_thompson():
    se = np.array([0.1, 0.2, 0.25, 0.5])
    w = se**-2
    assert typical_variance(se, np.ones((4, 1))) == pytest.approx(3 * w.sum() / (w.sum() ** 2 - w @ w))
    assert typical_variance(np.full(4, 0.3), np.vander(np.arange(4.0), 2)) == pytest.approx(0.09)


def test_pages_lose_nothing():
    pages = list(paged(Figure("trace", "kind", "Traces", {}), range(25)))
    assert [page.name for page in pages] == ["trace", "trace_2", "trace_3"]
    assert [item for page in pages for item in page.data["items"]] == list(range(25))


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((10.467, 7.11, 13.86), "10.5 [7.1, 13.9]"),
        ((-0.0001, -0.52, 0.5), "0.00 [−0.52, 0.50]"),
        ((1e9, 1e9 - 2, 1e9 + 2), "1000000000.0 [999999998.0, 1000000002.0]"),
        ((2e-9, 1e-9, 3e-9), "2.00e-09 [1.00e-09, 3.00e-09]"),
        ((0.0, -np.inf, np.nan), "0 [−inf, nan]"),
        ((0.5, -0.002, 1.0), "0.50 [−0.002, 1.00]"),
        ((3.0, 3.0, 3.0), "3 [3, 3]"),
    ],
)
def test_an_estimate_is_rounded_to_its_uncertainty(numbers, text):
    assert with_interval(*numbers) == text


def test_shares_and_lists_in_words():
    assert [share_text(share) for share in (0, 0.5, 1)] == ["< 0.1%", "50.0%", "> 99.9%"]
    assert [in_words(list(text), 3) for text in ("a", "abc", "abcde")] == [
        "a",
        "a, b and c",
        "a, b and 3 more",
    ]

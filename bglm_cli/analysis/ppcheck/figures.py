"""Each check's figure: its drawing, its axes and how to read it."""

from collections.abc import Iterator, Sequence

from bglm_cli.analysis.finding import Figure, file_stems
from bglm_cli.analysis.ppcheck.running import Result

MOST_PANELS = 24
_AMONG = "The data's line should run among the replicates'."
_WITHIN = "The data should mostly lie within the replicates' intervals."
_IN_THE_BULK = "The black line should fall within the bulk of the replicates."
_SHAPELESS = "The errors should scatter evenly around zero."
# By type: the drawing, the x and y axes, and the caption.
_LOOKS = {
    "dens_overlay": ("overlay", "{y}", "density", _AMONG),
    "ecdf_overlay": ("overlay", "{y}", "share at or below", _AMONG),
    "km_overlay": ("overlay", "{y}", "share surviving", f"{_AMONG} It is the Kaplan-Meier estimate."),
    "hist": ("histograms", "{y}", "frequency", "The data should not stand out from the replicates."),
    "error_hist": ("histograms", "{y} − replicate", "frequency", _SHAPELESS),
    "bars": ("bars", "{y}", "frequency", _WITHIN),
    "rootogram": ("bars", "{y}", "frequency (square-root scale)", _WITHIN),
    "calibration": ("calibration", "predicted probability", "observed share", _WITHIN),
    "stat": ("statistic", "{stat[0]} of {y}", "replicates", _IN_THE_BULK),
    "stat_2d": (
        "statistic_pair",
        "{stat[0]} of {y}",
        "{stat[1]} of {y}",
        "The data should lie in the cloud.",
    ),
    "error_scatter": (
        "scatter",
        "{y}",
        "{y} − replicate",
        "Against the response itself, errors always rise.",
    ),
    "error_scatter_avg": ("scatter", "average prediction", "{y} − average prediction", _SHAPELESS),
    "scatter_avg": ("scatter", "average prediction", "{y}", "The points should follow the diagonal."),
    "intervals": ("intervals", "rows, in order of prediction", "{y}", _WITHIN),
    "loo_pit": ("pit", "leave-one-out PIT", "ECDF − uniform", "The line should stay within the band."),
}


def check_figures(results: Sequence[Result], prior: bool) -> Iterator[Figure]:
    several = len({result.check.submodel.name for result in results}) > 1
    labels = [f"{result.check.submodel.name} " * several + result.check.label for result in results]
    for result, stem in zip(results, file_stems("ppcheck", labels), strict=True):
        check, spec = result.check, result.check.spec
        drawing, x, y, caption = _LOOKS[spec.kind]
        first = result.panels[0]()
        shown = max(1, MOST_PANELS // max(1, len(first)))
        panels = first + [panel for group in result.panels[1:shown] for panel in group()]
        names = {"y": check.submodel.name, "stat": [statistic.label for statistic in check.statistics]}
        remarks = (
            [f"The first {shown} of {len(result.panels):,} groups."] if len(result.panels) > shown else []
        )
        if not spec.group and spec.kind != "stat_2d" and "tail_probability" in result.rows[0]:
            tail = result.rows[0]["tail_probability"]
            remarks.append(
                f"Tail probability: {tail:.3f}." if tail >= 0.005 else "Tail probability below 0.005."
            )
        data = {
            "type": spec.kind,
            "x": spec.x or x.format(**names),
            "y": y.format(**names),
            "interval": spec.interval,
            "panels": panels,
            "columns": len(first) if spec.group and len(first) > 1 else None,
            "remark": " ".join(remarks),
            "caption": _SHAPELESS if spec.x and spec.kind == "error_scatter" else caption,
        }
        if panels:
            source = "Prior" if prior else "Posterior"
            title = f"{source} predictive check of {check.submodel.name}: {check.label}"
            yield Figure(stem, f"ppcheck.{drawing}", title, data)

"""The saved records as Markdown: the tables of docs/benchmarks.md, and others with every detail."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from benchmarks.analyses import ANALYSES
from benchmarks.cases import CASES, SETS
from benchmarks.fits import BAYESIAN, LIKELIHOOD, TOOLS
from benchmarks.ratios import (
    Ratio,
    Record,
    agreement,
    geometric_mean,
    is_sound,
    rate_ratio,
    rivals,
    time_ratio,
)
from benchmarks.timing import CAPPED, FINISHED

Results = Mapping[str, Mapping[str, Record]]  # case -> tool -> record; every case has bglm's

_NAMES = {"bambi": "Bambi", "glmmtmb": "glmmTMB"}
_SAMPLERS = ("bglm", *BAYESIAN)
_ABSENT = "not run"
_TITLES = {
    "held-out": "Published models that were held out of tuning",
    "hard": "Hard models",
    "structured": "Structured models",
    "tuning": "Published models that were used in tuning",
    "common": "Common models",
}
_LISTED = ("held-out", "hard", "structured")  # the page has a row for each of their cases
_TIME_TARGET, _RATE_TARGET = 2, 3


@dataclass(frozen=True)
class _Lead:
    """bglm's ratios on one case: to the best sampler in time and in rate, and to maximum likelihood."""

    time: Ratio | None
    rate: Ratio | None
    pace: Ratio | None

    @staticmethod
    def of(tools: Mapping[str, Record]) -> "_Lead":
        ours, peers = tools["bglm"], rivals({tool: tools[tool] for tool in BAYESIAN if tool in tools})
        return _Lead(
            time_ratio(ours["warm"], [peer["warm"] for peer in peers]),
            rate_ratio(ours, peers),
            time_ratio(ours["warm"], [tools[tool]["warm"] for tool in LIKELIHOOD if tool in tools]),
        )

    @property
    def meets_targets(self) -> bool:
        return bool(
            self.time and self.rate and self.time.value >= _TIME_TARGET and self.rate.value >= _RATE_TARGET
        )


def render(results: Results) -> str:
    """What the page shows."""
    sets = _by_set(results)
    listed = {_TITLES[name]: _fitting(sets[name]) for name in _LISTED if name in sets}
    return "\n\n".join([_provenance(results), _overview(sets), *_sections(listed)])


def render_details(results: Results) -> str:
    """What the page leaves out."""
    others = {_TITLES[name]: _fitting(each) for name, each in _by_set(results).items() if name not in _LISTED}
    details = {
        "A model never compiled before": _cold(results),
        "Diagnostics and agreement": _diagnostics(results),
        "Peak memory of a fit, in MB": _memory(results),
        "Commands on a saved fit": _analyses(results),
    }
    return "\n\n".join(_sections(others | details))


def _sections(texts: Mapping[str, str]) -> list[str]:
    return [f"### {title}\n\n{text}" for title, text in texts.items()]


def _by_set(results: Results) -> dict[str, Results]:
    sets = {name: {c.name: results[c.name] for c in SETS[name] if c.name in results} for name in _TITLES}
    return {name: cases for name, cases in sets.items() if cases}


def _provenance(results: Results) -> str:
    records = [(tool, record) for tools in results.values() for tool, record in tools.items()]
    times = sorted(record["when"] for _, record in records)
    machines = " and ".join(sorted({record["machine"] for _, record in records}))
    versions = sorted({f"{tool} {record['version']}" for tool, record in records if "version" in record})
    return f"Measured from {times[0]} to {times[-1]} UTC on {machines}, with {', '.join(versions)}."


def _overview(sets: Mapping[str, Results]) -> str:
    rows = []
    for name, results in sets.items():
        leads = [_Lead.of(tools) for tools in results.values()]
        met, compared = sum(lead.meets_targets for lead in leads), sum(bool(lead.time) for lead in leads)
        ratios = [[getattr(lead, kind) for lead in leads] for kind in ("time", "rate", "pace")]
        rows.append([_TITLES[name].lower(), f"{met} of {compared}" * bool(compared), *map(_spread, ratios)])
    header = ["set", "cases on target", "time ratio", "rate ratio", "time ratio to lme4 or glmmTMB"]
    return "Geometric means, with the worst case in brackets.\n\n" + _table(header, rows)


def _spread(ratios: Iterable[Ratio | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    if not known:
        return ""
    return f"{_ratio(geometric_mean(known))} ({_ratio(min(known, key=lambda ratio: ratio.value))})"


def _fitting(results: Results) -> str:
    shown = [tool for tool in TOOLS if any(tool in tools for tools in results.values())]
    rows = []
    for name, tools in results.items():
        lead, ours = _Lead.of(tools), tools["bglm"]
        title = CASES[name].title + (", simulated" if ours["simulated"] else "")
        cells = [_fit_cell(name, tool, tools.get(tool)) for tool in shown]
        rows.append([f"`{name}`", title, f"{ours['rows']:,}", *cells, _ratio(lead.time), _ratio(lead.rate)])
    return _table(["case", "model", "rows", *_names(shown), "time ratio", "rate ratio"], rows)


def _names(tools: Iterable[str]) -> list[str]:
    return [_NAMES.get(tool, tool) for tool in tools]


def _fit_cell(case: str, tool: str, record: Record | None) -> str:
    if record is None:
        return _ABSENT if tool in CASES[case].tools else ""
    if "ess" not in record:
        return _seconds(record["warm"])
    return f"{_seconds(record['warm'])} ({record['ess']:,.0f}){'' if is_sound(record) else ' †'}"


def _cold(results: Results) -> str:
    rows = []
    for name, tools in results.items():
        ours, brms = (_cold_timing(tools.get(tool)) for tool in ("bglm", "brms"))
        ratio = time_ratio(ours, [brms]) if ours and brms else None
        rows.append([f"`{name}`", _seconds(ours), _seconds(brms), _ratio(ratio)])
    return "Seconds, compiling included.\n\n" + _table(["case", "bglm", "brms", "time ratio"], rows)


def _cold_timing(record: Record | None) -> Record | None:
    """A cold run is no quicker than a warm one, so a capped warm run bounds it too."""
    return record and (record["warm"] if record["warm"]["outcome"] == CAPPED else record.get("cold"))


def _diagnostics(results: Results) -> str:
    rows = []
    for name, tools in results.items():
        records = [tools.get(tool, {}) for tool in _SAMPLERS]
        cells = [f"{one['divergences']}, {one['rhat']:.3f}" if "rhat" in one else "" for one in records]
        rows.append([f"`{name}`", *cells, _agreement(*records[:2])])
    return (
        "Divergences and the largest R-hat. The last column has the largest gap between bglm's and brms's "
        "posterior means, and the largest ratio of their posterior SDs.\n\n"
    ) + _table(["case", *_names(_SAMPLERS), "against brms"], rows)


def _agreement(ours: Record, brms: Record) -> str:
    if "parameters" not in ours or "parameters" not in brms:
        return "not checked"
    found = agreement(ours, brms)
    missing = f", no {', '.join(found.missing)}" if found.missing else ""
    verdict = "agrees" if found.holds else "**differs**"
    return f"{verdict}: {found.sds:.2f} SD ({found.errors:.1f} MCSE), {found.spread:.2f}{missing}"


def _memory(results: Results) -> str:
    rows = [
        [f"`{name}`", *(_megabytes(tools.get(tool, {}).get("warm")) for tool in TOOLS)]
        for name, tools in results.items()
    ]
    return _table(["case", *_names(TOOLS)], rows)


def _analyses(results: Results) -> str:
    rows = []
    for name, tools in results.items():
        for analysis, ours in tools["bglm"].get("analyses", {}).items():
            brms = tools.get("brms", {}).get("analyses", {}).get(analysis)
            ratio = time_ratio(ours, [brms] if brms else [])
            names = [f"`{name}`", analysis, f"`{ANALYSES[analysis][1]}`"]
            rows.append(
                [*names, _seconds(ours), _seconds(brms), _ratio(ratio), _megabytes(ours), _megabytes(brms)]
            )
    return _table(["case", "bglm", "in R", "bglm, s", "R, s", "time ratio", "bglm, MB", "R, MB"], rows)


def _seconds(timing: Record | None) -> str:
    if timing is None:
        return _ABSENT
    if timing["outcome"] == CAPPED:
        return f"> {timing['seconds']:.0f}"
    return _figure(timing["seconds"]) if timing["outcome"] == FINISHED else timing["outcome"]


def _megabytes(timing: Record | None) -> str:
    if timing is None:
        return ""
    return f"{'' if timing['outcome'] == FINISHED else '> '}{timing['megabytes']:,.0f}"


def _ratio(ratio: Ratio | None) -> str:
    return f"{'> ' if ratio.at_least else ''}{_figure(ratio.value)}" if ratio else ""


def _figure(value: float) -> str:
    return f"{value:.{1 + (value < 1)}f}" if value < 100 else f"{value:,.0f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))

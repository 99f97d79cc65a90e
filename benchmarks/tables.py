"""The saved records as the Markdown tables of docs/benchmarks.md."""

from collections.abc import Iterable, Mapping, Sequence

from benchmarks.analyses import ANALYSES
from benchmarks.cases import CASES, FURTHER, STRUCTURED
from benchmarks.fits import TOOLS
from benchmarks.ratios import Ratio, Record, agreement, geometric_mean, rate_ratio, time_ratio
from benchmarks.timing import CAPPED, FINISHED

Results = Mapping[str, Mapping[str, Record]]  # case -> tool -> record; every case has bglm's

_NAMES = ["bglm", "brms", "rstanarm", "Bambi"]
_ABSENT = "not run"


def render(results: Results) -> str:
    further = {name: tools for name, tools in results.items() if CASES[name] in FURTHER}
    structured = {name: tools for name, tools in results.items() if CASES[name] in STRUCTURED}
    common = {
        name: tools for name, tools in results.items() if name not in further and name not in structured
    }
    sections = {
        "Fitting, with warm caches": _fitting(common),
        "Further real data": _fitting(further),
        "Models that only brms can also fit": _fitting(structured),
        "A model never compiled before": _cold(results),
        "Diagnostics and agreement": _diagnostics(results),
        "Peak memory of a fit, in MB": _memory(results),
        "Commands on a saved fit": _analyses(results),
    }
    return "\n\n".join(
        [_provenance(results), *(f"### {title}\n\n{text}" for title, text in sections.items())]
    )


def _provenance(results: Results) -> str:
    records = [(tool, record) for tools in results.values() for tool, record in tools.items()]
    times = sorted(record["when"] for _, record in records)
    machines = " and ".join(sorted({record["machine"] for _, record in records}))
    versions = sorted({f"{tool} {record['version']}" for tool, record in records if "version" in record})
    return f"Measured from {times[0]} to {times[-1]} UTC on {machines}, with {', '.join(versions)}."


def _fitting(results: Results) -> str:
    rows, times, rates = [], [], []
    for name, tools in results.items():
        ours, peers = tools["bglm"], [record for tool, record in tools.items() if tool != "bglm"]
        times.append(time_ratio(ours["warm"], [peer["warm"] for peer in peers]))
        rates.append(rate_ratio(ours, peers))
        title = CASES[name].title + (", simulated" if ours["simulated"] else "")
        cells = [_fit_cell(name, tool, tools.get(tool)) for tool in TOOLS]
        rows.append([f"`{name}`", title, f"{ours['rows']:,}", *cells, _ratio(times[-1]), _ratio(rates[-1])])
    known = [[ratio for ratio in ratios if ratio] for ratios in (times, rates)]
    if all(known):
        label = f"geometric mean of {len(known[0])}"
        rows.append(["", label, *[""] * 5, *(_ratio(geometric_mean(ratios)) for ratios in known)])
    header = ["case", "model", "rows", *_NAMES, "time ratio", "rate ratio"]
    return "Seconds, with the smallest bulk ESS in brackets.\n\n" + _table(header, rows)


def _fit_cell(case: str, tool: str, record: Record | None) -> str:
    if record is None:
        return "cannot fit it" if tool not in CASES[case].tools else _ABSENT
    return _seconds(record["warm"]) + (f" ({record['ess']:,.0f})" if "ess" in record else "")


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
        records = [tools.get(tool, {}) for tool in TOOLS]
        cells = [f"{one['divergences']}, {one['rhat']:.3f}" if "rhat" in one else "" for one in records]
        rows.append([f"`{name}`", *cells, _agreement(*records[:2])])
    return (
        "Divergences and the largest R-hat. The last column has the largest gap between bglm's and brms's "
        "posterior means, and the largest ratio of their posterior SDs.\n\n"
    ) + _table(["case", *_NAMES, "against brms"], rows)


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
    return _table(["case", *_NAMES], rows)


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
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))

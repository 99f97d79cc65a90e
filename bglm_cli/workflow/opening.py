"""From a spec's path and a call's options to a job: its folder, and the sampler settings in force."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bglm_cli.errors import InputError
from bglm_cli.spec.load import load_spec, spec_from_mapping
from bglm_cli.spec.schema import SamplerSpec
from bglm_cli.spec.text import shown
from bglm_cli.store.folder import require_unclaimed, saved_fits
from bglm_cli.store.saved import read_fit
from bglm_cli.workflow.job import Job
from bglm_cli.workflow.options import Options


def open_job(path: str | Path, options: Options | None = None, replace_stale: bool = False) -> Job:
    """Nothing is read but the spec, and nothing is written. A model's folder may stand in for its spec."""
    path, options = Path(path), options or Options()
    if saved_fits(path):
        return _open_folder(path, options)
    overrides = [*options.overrides, *_flag_overrides(options)]
    spec = load_spec(path, overrides)
    others = [setting for setting in overrides if not setting.lstrip().startswith("sampler")]
    declared = spec.sampler if others == overrides else load_spec(path, others).sampler
    home = options.out / spec.name
    require_unclaimed(home, spec.path)
    given = _given(spec.sampler, declared, overrides)
    return Job(spec, options, home, declared, given, replace_stale=replace_stale)


def open_jobs(paths: Sequence[Path], options: Options) -> list[Job]:
    jobs = [open_job(path, options) for path in paths]
    require_own_folders(jobs)
    return jobs


def require_own_folders(jobs: Iterable[Job]) -> None:
    seen: dict[str, Job] = {}
    for job in jobs:
        # Folded, since the usual file systems of macOS and Windows ignore case.
        other = seen.setdefault(str(job.home).casefold(), job)
        if other is not job:
            specs = " and ".join(shown(each.written.path or each.home) for each in (other, job))
            raise InputError(
                f"Two specs claim the folder {shown(job.home)}: {specs}.",
                remedy="List each spec once, each with a 'name:' of its own. --name suits one spec only.",
            )


def _flag_overrides(options: Options) -> list[str]:
    flags = {"draws": options.draws, "chains": options.chains, "seed": options.seed}
    settings = [f"sampler.{key}={value}" for key, value in flags.items() if value is not None]
    if options.name is not None:
        settings.append("name='{}'".format(options.name.replace("'", "''")))
    return settings


def _given(sampler: SamplerSpec, declared: SamplerSpec, overrides: Sequence[str]) -> dict[str, Any]:
    """The sampler's settings that this call sets itself, even to the spec's own value."""
    named = {setting.partition("=")[0].strip() for setting in overrides}
    return {
        key: value
        for key, value in sampler.model_dump().items()
        if f"sampler.{key}" in named or value != getattr(declared, key)
    }


def _open_folder(folder: Path, options: Options) -> Job:
    if options.force or options.overrides or _flag_overrides(options):
        raise InputError(
            f"{shown(folder)} is a saved fit, which is analysed as it stands.",
            remedy="Give its spec, or leave out --force, --set, --name, --draws, --chains and --seed.",
        )
    saved = read_fit(saved_fits(folder)[0])
    spec = spec_from_mapping(saved.manifest["spec"], folder)
    if saved.manifest["prior_only"]:
        folder, options = folder.resolve().parent, replace(options, prior=True)
    subset = saved.manifest["subset"] and tuple(saved.manifest["subset"])
    return Job(spec, options, folder, spec.sampler, {}, subset=subset, source=saved)

"""A job: one call's spec, options and folder."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import yaml

from bglm_cli.errors import InputError
from bglm_cli.spec.load import load_spec, spec_from_mapping, spec_to_mapping
from bglm_cli.spec.schema import LARGEST_SEED, SamplerSpec, Spec
from bglm_cli.spec.text import shown
from bglm_cli.store.folder import Flags, merge_flags, require_unclaimed, saved_fits
from bglm_cli.store.results import FolderState, read_record, read_result, read_state
from bglm_cli.store.saved import SavedFit, checksum, read_fit
from bglm_cli.workflow.dependencies import relation_files
from bglm_cli.workflow.options import SAMPLER_FLAGS, Options, Subset, label_of

# The sections of a spec that only some results depend on. All results depend on the others, but for the
# keys of the model, which act through the fit.
SECTIONS = ("hypotheses", "effects", "checks", "sensitivity", "compare")
MODEL_KEYS = ("formula", "family", "rescor", "nonlinear", "default_priors", "priors", "sampler")
_LISTED_SPEC = re.compile(r"flags applied\*\*\s+(`+)text\n(.*?)\n\1$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Job:
    """What a call asks of one model. Opening one builds no model and writes nothing."""

    spec: Spec  # as the files and this call's overrides have it
    options: Options
    home: Path  # DIR/<name>, or a subset's folder
    state: FolderState  # the tokens of the spec as its files have it: overrides belong to the call
    declared: SamplerSpec  # the sampler of the files alone
    given: Mapping[str, Any]  # the sampler's settings that this call sets
    subset: Subset | None = None
    source: SavedFit | None = None  # set when a saved fit stands in for the spec and its data
    call: str = field(default_factory=lambda: secrets.token_hex(8))  # shared by all that one command starts

    @property
    def folder(self) -> Path:
        """Where this job's fit and results are."""
        return self.home / "prior" if self.options.prior else self.home

    @property
    def label(self) -> str:
        """The model's name, with its subset."""
        return label_of(self.spec.name, self.subset)

    @property
    def stage(self) -> Literal["prior", "posterior"]:
        """What this job's draws are from."""
        return "prior" if self.options.prior else "posterior"

    @property
    def given_fit(self) -> SavedFit | None:
        """The saved fit that stands in for the spec, unless it is a posterior and the job wants the prior."""
        return self.source if self.source and self.source.stage == self.stage else None

    @property
    def on_prior(self) -> "Job":
        """The job for draws from the same model's prior, which cost no sampler."""
        return replace(self, options=replace(self.options, prior=True, force=False, no_fit=False))


def open_job(path: str | Path, options: Options) -> Job:
    """The job of a spec's file, or of a model's folder that stands in for it."""
    path = Path(path)
    if saved_fits(path):
        return _open_folder(path, options)
    overrides = [*options.overrides, *_flag_overrides(options)]
    load = partial(load_spec, variables=dict(options.variables))
    spec = written = load(path, overrides)
    others = [setting for setting in overrides if not setting.lstrip().startswith("sampler")]
    declared = spec.sampler if others == overrides else load(path, others).sampler
    with suppress(InputError):  # a file may be complete only with its overrides
        written = load(path) if overrides else spec
    home = options.root / spec.name
    require_unclaimed(home, spec.path)
    named = {setting.partition("=")[0].strip() for setting in overrides}
    given = {
        key: value
        for key, value in spec.sampler.model_dump().items()
        if f"sampler.{key}" in named or value != getattr(declared, key)
    }
    tables = _checksums(written.data.paths)
    with suppress(InputError):  # a wrong formula is reported when its model is built
        tables += _checksums(relation_files(written))
    return Job(spec, options, home, spec_state(written) | {"data": token(tables)}, declared, given)


def _checksums(tables: Sequence[Path]) -> list[str]:
    return [checksum(table) for table in tables if table.is_file() and os.access(table, os.R_OK)]


def _flag_overrides(options: Options) -> list[str]:
    flags = {key: getattr(options, key) for key in SAMPLER_FLAGS}
    settings = [f"sampler.{key}={value}" for key, value in flags.items() if value is not None]
    if options.name is not None:
        settings.append("name='{}'".format(options.name.replace("'", "''")))
    return settings


def _open_folder(folder: Path, options: Options) -> Job:
    if options.force or options.overrides or _flag_overrides(options):
        raise InputError(
            f"{shown(folder)} is a saved fit, which is analysed as it stands.",
            remedy="Give its spec, or leave out --force, --set, --name, --algorithm, --draws, --chains and "
            "--seed.",
        )
    saved, state = read_fit(saved_fits(folder)[0]), read_state(folder)
    spec = saved.with_tables(latest_spec(folder, saved))
    state = state if state.get("fit") == saved.token else spec_state(spec)
    state = {key: state.get(key) for key in (*spec_state(spec), "data")}
    options = replace(options, prior=options.prior or saved.stage == "prior")
    job = Job(spec, options, home_of(folder, options), state, spec.sampler, {}, saved.subset, saved)
    if is_detached(job) and any(read_fit(fit).token != saved.token for fit in saved_fits(job.folder)[:1]):
        raise InputError(
            f"{shown(job.folder)} holds another fit, so the results of {shown(folder)} cannot go there.",
            remedy="Give --out another folder, or leave it out.",
        )
    return job


def latest_spec(folder: Path, saved: SavedFit) -> Spec:
    """The spec that was last run on a folder's fit."""
    record, first = read_record(folder), saved.manifest["spec"]
    latest = record["spec"] if record.get("spec_of") == saved.token else first
    # Version 0.2.0 kept a later spec only in its report, without the data's folders.
    if "spec_of" not in record and (listed := _LISTED_SPEC.search(read_result(folder, "report.md"))):
        latest = yaml.safe_load(listed[2])
        latest["data"]["path"] = first["data"]["path"]
    fitted = {key: first[key] for key in ("formula", "family", "sampler")}  # where any `.` is written out
    return spec_from_mapping(latest | fitted, folder)


def home_of(folder: Path, options: Options) -> Path:
    """Where the results of a saved fit go: to its own folder, or to one of the same name in `--out`."""
    with suppress(InputError):
        folder = folder.resolve().parent if read_fit(saved_fits(folder)[0]).stage == "prior" else folder
    if options.out is None:
        return folder
    place = folder.resolve()
    is_inside = options.out.resolve() == place.parent or (
        place.parent.name == "by" and options.out.resolve() == place.parent.parent.parent
    )
    return folder if is_inside else options.out / place.name


def is_detached(job: Job) -> bool:
    """Whether the job's fit is in another folder than its results, such as a read-only archive."""
    return bool(job.given_fit and job.given_fit.path.parent.parent.resolve() != job.folder.resolve())


def require_own_folders(places: Iterable[tuple[Path, Spec]]) -> None:
    """Refuse two specs of one call that would write to the same folder."""
    seen: dict[str, Spec] = {}
    for home, spec in places:
        # Folded, since the usual file systems of macOS and Windows ignore case.
        if (other := seen.setdefault(str(home).casefold(), spec)) is not spec:
            specs = " and ".join(shown(each.path or home) for each in (other, spec))
            raise InputError(
                f"Two specs claim the folder {shown(home)}: {specs}.",
                remedy="List each spec once, each with a 'name:' of its own. --name suits one spec only.",
            )


def sampler_flags(job: Job) -> Flags:
    """This call's flags over those saved. Draws from the prior take the posterior's until they have a fit."""
    fits = [] if job.source else saved_fits(job.folder) or saved_fits(job.home)
    try:
        saved = read_fit(fits[0]).manifest["flags"] if fits else {}
    except InputError:
        if not job.options.force:  # the way past a damaged fit
            raise
        saved = {}
    if saved.get("seed", {}).get("value", 0) > LARGEST_SEED:  # 0.2.0 saved such a fit, and then failed
        del saved["seed"]
    return merge_flags(job.given, saved, job.declared.model_dump())


def spec_with(job: Job, flags: Flags) -> Spec:
    """The job's spec with these sampler flags in force."""
    sampler = job.declared.model_copy(update={key: flag["value"] for key, flag in flags.items()})
    return job.spec.model_copy(update={"sampler": sampler})


def portable(spec: Spec, folder: Path) -> dict[str, Any]:
    """A spec with its data's paths relative to the model's folder, so that a project can be moved whole."""
    mapping = spec_to_mapping(spec)
    mapping["data"]["path"] = [os.path.relpath(path, folder.resolve()) for path in spec.data.paths]
    for effect in (effect for effect in mapping["effects"].values() if "over" in effect):
        effect["over"]["path"] = os.path.relpath(effect["over"]["path"], folder.resolve())
    return mapping


def spec_state(spec: Spec) -> dict[str, str | None]:
    """A token for the model, one for each of SECTIONS, and one for the rest of a spec."""
    rest = spec.model_dump(mode="json", exclude_defaults=True, exclude={"name", "extends", "design"})
    del rest["data"]["path"]
    for effect in (effect for effect in rest.get("effects", {}).values() if "over" in effect):
        effect["over"]["path"] = _checksums([Path(effect["over"]["path"])])
    if any(name in hypothesis.test for name in spec.effects for hypothesis in spec.hypotheses):
        rest["hypotheses"] = [rest["hypotheses"], rest["effects"]]  # whose rows they name
    rest["convergence"] = rest.get("checks", {}).pop("convergence", None) or None
    model = [rest["data"], *(rest.pop(key, None) for key in MODEL_KEYS)]
    sections = {key: token(rest.pop(key, None) or None) for key in SECTIONS}
    design = {"design": token(spec.design.model_dump(mode="json"))} if spec.design else {}
    return {"model": token(model), **sections, **design, "spec": token(rest)}


def token(value: object) -> str:
    """A short digest of plain JSON."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]

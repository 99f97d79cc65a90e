"""A job: one call's spec, options and folder, and the results that it may write there."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bglm_cli.errors import BglmError, InputError, ToolchainError
from bglm_cli.spec.load import load_spec, spec_from_mapping, spec_to_mapping
from bglm_cli.spec.schema import SamplerSpec, Spec
from bglm_cli.spec.text import shown
from bglm_cli.store.folder import Flags, claim, merge_flags, owner, require_unclaimed, saved_fits
from bglm_cli.store.results import (
    FolderState,
    Receipt,
    ResultWriter,
    changing,
    complete_receipts,
    read_record,
    read_state,
    unmark,
)
from bglm_cli.store.saved import SavedFit, checksum, read_fit
from bglm_cli.workflow.options import Options, Subset, label_of

# The sections of a spec that only some results depend on. All results depend on the others, but for the
# keys of the model, which act through the fit.
SECTIONS = ("hypotheses", "effects", "checks", "sensitivity", "compare")
_MODEL_KEYS = ("formula", "family", "rescor", "nonlinear", "default_priors", "priors", "sampler")
_LONGEST_FOLDER = 200  # bytes


@dataclass(frozen=True, eq=False)
class Job:
    """What a call asks of one model. Opening one reads no table and writes nothing."""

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
    def on_prior(self) -> "Job":
        """The job for draws from the same model's prior, which cost no sampler."""
        return replace(self, options=replace(self.options, prior=True, force=False, no_fit=False))


def open_job(path: str | Path, options: Options) -> Job:
    """The job of a spec's file, or of a model's folder that stands in for it."""
    path = Path(path)
    if saved_fits(path):
        return _open_folder(path, options)
    overrides = [*options.overrides, *_flag_overrides(options)]
    spec = written = load_spec(path, overrides)
    others = [setting for setting in overrides if not setting.lstrip().startswith("sampler")]
    declared = spec.sampler if others == overrides else load_spec(path, others).sampler
    with suppress(InputError):  # a file may be complete only with its overrides
        written = load_spec(path) if overrides else spec
    home = options.root / spec.name
    require_unclaimed(home, spec.path)
    named = {setting.partition("=")[0].strip() for setting in overrides}
    given = {
        key: value
        for key, value in spec.sampler.model_dump().items()
        if f"sampler.{key}" in named or value != getattr(declared, key)
    }
    tables = [
        checksum(table) for table in written.data.paths if table.is_file() and os.access(table, os.R_OK)
    ]
    return Job(spec, options, home, spec_state(written) | {"data": _token(tables)}, declared, given)


def _flag_overrides(options: Options) -> list[str]:
    flags = {"draws": options.draws, "chains": options.chains, "seed": options.seed}
    settings = [f"sampler.{key}={value}" for key, value in flags.items() if value is not None]
    if options.name is not None:
        settings.append("name='{}'".format(options.name.replace("'", "''")))
    return settings


def _open_folder(folder: Path, options: Options) -> Job:
    if options.force or options.overrides or _flag_overrides(options):
        raise InputError(
            f"{shown(folder)} is a saved fit, which is analysed as it stands.",
            remedy="Give its spec, or leave out --force, --set, --name, --draws, --chains and --seed.",
        )
    saved, record = read_fit(saved_fits(folder)[0]), read_record(folder)
    latest = record["spec"] if record.get("spec_of") == saved.token else saved.manifest["spec"]
    spec = spec_from_mapping(latest | {"sampler": saved.manifest["spec"]["sampler"]}, folder)
    state = record["state"] if record.get("state", {}).get("fit") == saved.token else spec_state(spec)
    state = {key: state.get(key) for key in (*spec_state(spec), "data")}
    options = replace(options, prior=options.prior or saved.prior_only)
    job = Job(spec, options, home_of(folder, options), state, spec.sampler, {}, saved.subset, saved)
    if is_detached(job) and any(read_fit(fit).token != saved.token for fit in saved_fits(job.folder)[:1]):
        raise InputError(
            f"{shown(job.folder)} holds another fit, so the results of {shown(folder)} cannot go there.",
            remedy="Give --out another folder, or leave it out.",
        )
    return job


def home_of(folder: Path, options: Options) -> Path:
    """Where the results of a saved fit go: to its own folder, or to one of the same name in `--out`."""
    with suppress(InputError):
        folder = folder.resolve().parent if read_fit(saved_fits(folder)[0]).prior_only else folder
    if options.out is None:
        return folder
    place = folder.resolve()
    is_inside = options.out.resolve() == place.parent or (
        place.parent.name == "by" and options.out.resolve() == place.parent.parent.parent
    )
    return folder if is_inside else options.out / place.name


def is_detached(job: Job) -> bool:
    """Whether the job's fit is in another folder than its results, such as a read-only archive."""
    source = job.source
    return bool(
        source
        and source.prior_only == job.options.prior
        and source.path.parent.parent.resolve() != job.folder.resolve()
    )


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
    return merge_flags(job.given, saved, job.declared.model_dump())


def spec_with(job: Job, flags: Flags) -> Spec:
    """The job's spec with these sampler flags in force."""
    sampler = job.declared.model_copy(update={key: flag["value"] for key, flag in flags.items()})
    return job.spec.model_copy(update={"sampler": sampler})


def portable(spec: Spec, folder: Path) -> dict[str, Any]:
    """A spec with its data's paths relative to the model's folder, so that a project can be moved whole."""
    mapping = spec_to_mapping(spec)
    mapping["data"]["path"] = [os.path.relpath(path, folder.resolve()) for path in spec.data.paths]
    return mapping


def spec_state(spec: Spec) -> dict[str, str | None]:
    """A token for the model, one for each of SECTIONS, and one for the rest of a spec."""
    rest = spec.model_dump(mode="json", exclude_defaults=True, exclude={"name", "extends"})
    del rest["data"]["path"]
    rest["convergence"] = rest.get("checks", {}).pop("convergence", None) or None
    model = [rest["data"], *(rest.pop(key, None) for key in _MODEL_KEYS)]
    sections = {key: _token(rest.pop(key, None) or None) for key in SECTIONS}
    return {"model": _token(model), **sections, "spec": _token(rest)}


def _token(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def result_basis(job: Job, saved: SavedFit, sections: Sequence[str]) -> dict[Path, FolderState]:
    """What a result rests on: the fit, the sections named, and what all results share."""
    return {job.folder: {"fit": saved.token, **{key: job.state[key] for key in ("spec", *sections)}}}


def adopt(job: Job, saved: SavedFit) -> None:
    """Make the job's spec, and this fit of it, the folder's current ones."""
    upgrade_folder(job.folder, job)
    with changing(job.folder, job.options.say) as record:
        if not is_detached(job) and saved_fits(job.folder)[:1] != [job.folder / "fits" / saved.path.name]:
            raise ToolchainError(
                f"Another job replaced the fit in {shown(job.folder)} while this one was reading it.",
                remedy="Repeat the command. To keep both fits, give each its own --name or --out.",
            )
        posterior = _token(saved.manifest["fingerprint"])
        if record.get("posterior", posterior) != posterior and _has_same_model(job, record["state"]):
            record["state"]["overridden"] = posterior  # by --set, which the other tokens do not see
        record["state"] |= {**job.state, "fit": saved.token}
        record |= {"posterior": posterior, "spec": portable(job.spec, job.folder), "spec_of": saved.token}


def _has_same_model(job: Job, state: FolderState) -> bool:
    return all(state.get(key) == job.state[key] for key in ("model", "data"))


def enclose(
    job: Job, question: str, shelves: Mapping[str, str], fit: str | None = None, command: str = ""
) -> ResultWriter:
    """Prepare folders inside the job's home, such as `prior`. They need the spec, and perhaps no fit.

    `shelves` says where in `.bglm/earlier` each one's fits wait while they are not current.
    """
    claim(job.home, job.spec.path)
    upgrade_folder(job.home, job)
    with changing(job.home, job.options.say) as record:
        if not _has_same_model(job, record["state"]):
            record["state"]["fit"] = None
            record.pop("posterior", None)
        elif "spec" in record:
            own = {key: record["spec"][key] for key in (*_MODEL_KEYS, "data") if key in record["spec"]}
            record["spec"] = portable(job.spec, job.home) | own
        record["state"] |= job.state
    basis = {**job.state, "overridden": record["state"].get("overridden"), **({"fit": fit} if fit else {})}
    writer = ResultWriter(job.home, {job.home: basis}, question, command=command, say=job.options.say)
    writer.enclose(shelves)
    return writer


def upgrade_folder(folder: Path, job: Job) -> None:
    """Version 0.2.0 did not record what a result came from. It is taken to be the fit and its first spec."""
    if read_record(folder) or not folder.is_dir():
        return
    state: dict[str, str | None] = {"spec": "unknown"}
    with suppress(InputError, IndexError):
        saved = read_fit(saved_fits(folder)[0])
        state = spec_state(spec_from_mapping(saved.manifest["spec"], folder)) | {"fit": saved.token}
    inner = []
    for path in (folder / "prior", *folder.glob("by/*"), *folder.glob("sensitivity/*")):
        if fits := saved_fits(path):
            name = shelf = path.relative_to(folder).as_posix()
            with suppress(InputError):
                subset = read_fit(fits[0]).subset
                shelf = subset_shelf(subset[0], path.name) if subset and path.parent.name == "by" else name
            basis = {key: token for key, token in state.items() if key != "fit"}
            inner.append(Receipt(f"{name}/", {".": basis}, name.partition("/")[0], shelf))

    def complete(name: str) -> Receipt:
        stem = Path(name).name
        questions = ("hypothesis", "ppcheck", "effects", "sensitivity", "predict", "report", "run")
        question = next((each for each in questions if stem.startswith(each)), "")
        basis = {key: token for key, token in state.items() if key != "model"}
        return Receipt(
            name,
            {".": basis},
            "" if name.endswith(".ok") else question,
            command="run" * (question != "predict"),
        )

    with changing(folder, job.options.say) as record:
        if not record["state"] and (inner or saved_fits(folder)):
            complete_receipts(folder, inner, complete)
            record["state"] = state if "fit" in state else dict(job.state)


def subset_shelf(column: str, name: str) -> str:
    """Where the fits of a subset's folder wait while another column's subsets are current."""
    return f"by-{_token(column)[:8]}/{name}"


def comparison_folder(names: Sequence[str], options: Options) -> Path:
    """The folder of a comparison of the models so named."""
    joined = "_vs_".join(names).encode()
    if len(joined) > _LONGEST_FOLDER:
        joined = joined[: _LONGEST_FOLDER - 9] + b"_" + hashlib.sha256(joined).hexdigest()[:8].encode()
    return options.root / "compare" / joined.decode(errors="ignore")


def withdraw_marks(command: str, paths: Sequence[Path], options: Options) -> None:
    """Remove the `.ok` files of a call that failed, even if its flags or specs are too wrong to open."""
    found = [_places(path, options) for path in paths]
    folders = [folder for places in found for _, folder in places]
    if command == "compare":
        folders = [comparison_folder([places[0][0] for places in found if places], options)]
    for folder in folders:
        with suppress(BglmError, ValueError):
            unmark(folder, command)
            if command == "run" and read_state(folder):
                record_run(folder, None, options)


def _places(path: Path, options: Options) -> list[tuple[str, Path]]:
    """The label and the folder that a spec has, or had when it could last be read."""
    with suppress(BglmError, OSError):
        job = open_job(path, replace(options, draws=None, chains=None, seed=None, force=False))
        return [(job.label, job.folder)]
    if saved_fits(path):
        homes = [home_of(path, options)]
    else:
        names = [
            value.strip(" '\"")
            for key, _, value in (s.partition("=") for s in options.overrides)
            if key.strip() == "name"
        ]
        if name := options.name or next(reversed(names), None):
            homes = [options.root / name] if Path(name).name == name else []
        else:
            name, homes = path.stem, list(options.root.glob("*"))
            with suppress(BglmError):
                name = load_spec(path).name
                homes = [options.root / name]
        claimed = [home for home in homes if owner(home) == path.resolve()]
        homes = claimed or [home for home in homes if home.name == name and not owner(home)]
    return [(home.name, home / "prior" if options.prior else home) for home in homes]


def record_run(folder: Path, outcome: object, options: Options) -> None:
    """Note how `run` ended here, for the index to depend on. None is an error."""
    with changing(folder, options.say) as record:
        record["state"]["run"] = outcome and _token(outcome)

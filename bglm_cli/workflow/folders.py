"""Keeping a model's folder true to its fit and spec: what each command tells the store, and when."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bglm_cli.errors import BglmError, InputError, ToolchainError
from bglm_cli.spec.load import load_spec
from bglm_cli.spec.text import shown
from bglm_cli.store.folder import claim, owner, saved_fits
from bglm_cli.store.results import (
    PRIVATE,
    FolderState,
    Receipt,
    ResultWriter,
    changing,
    complete_receipts,
    read_record,
    read_state,
    unmark,
)
from bglm_cli.store.saved import SavedFit, read_fit
from bglm_cli.workflow.job import (
    MODEL_KEYS,
    Job,
    home_of,
    is_detached,
    latest_spec,
    open_job,
    portable,
    spec_state,
    token,
)
from bglm_cli.workflow.options import Options

_LONGEST_FOLDER = 200  # bytes
# What a file of version 0.2.0 answers, by the start of its name
_QUESTIONS = {
    name: name for name in ("hypothesis", "ppcheck", "effects", "sensitivity", "predict", "report", "run")
} | {"subsets": "subsets", "index": "index", "coefficients": "index"}


def result_basis(job: Job, saved: SavedFit, sections: Sequence[str]) -> dict[Path, FolderState]:
    """What a result rests on: the fit, the sections named, and what all results share."""
    return {job.folder: {"fit": saved.token, **{key: job.state[key] for key in ("spec", *sections)}}}


def adopt(job: Job, saved: SavedFit) -> None:
    """Make the job's spec, and this fit of it, the folder's current ones."""
    upgrade_folder(job.folder, job.options)
    with changing(job.folder, job.options.say) as record:
        if not is_detached(job) and saved_fits(job.folder)[:1] != [job.folder / "fits" / saved.path.name]:
            raise ToolchainError(
                f"Another job replaced the fit in {shown(job.folder)} while this one was reading it.",
                remedy="Repeat the command. To keep both fits, give each its own --name or --out.",
            )
        posterior = token(saved.manifest["fingerprint"])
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
    upgrade_folder(job.home, job.options)
    with changing(job.home, job.options.say) as record:
        if not _has_same_model(job, record["state"]):
            record["state"]["fit"] = None
            record.pop("posterior", None)
        elif "spec" in record:
            own = {key: record["spec"][key] for key in (*MODEL_KEYS, "data") if key in record["spec"]}
            record["spec"] = portable(job.spec, job.home) | own
        record["state"] |= job.state
    basis = {**job.state, "overridden": record["state"].get("overridden"), **({"fit": fit} if fit else {})}
    writer = ResultWriter(job.home, {job.home: basis}, question, command=command, say=job.options.say)
    writer.enclose(shelves)
    return writer


def upgrade_folder(folder: Path, options: Options) -> None:
    """Version 0.2.0 did not record what a result came from. It is taken to be the fit and its latest spec."""
    if read_record(folder) or not folder.is_dir():
        return
    state: dict[str, str | None] = {"spec": "unknown"}
    latest = {}
    with suppress(InputError, IndexError):
        saved = read_fit(saved_fits(folder)[0])
        spec = latest_spec(folder, saved)
        state = spec_state(spec) | {"fit": saved.token}
        latest = {"spec": portable(spec, folder), "spec_of": saved.token}
    inner, subsets = [], {}
    for path in (folder / "prior", *folder.glob("by/*"), *folder.glob("sensitivity/*")):
        if fits := saved_fits(path) or saved_fits(path / "prior"):
            name = shelf = path.relative_to(folder).as_posix()
            if path.parent.name == "by":
                upgrade_folder(path, options)
                subsets[name] = read_state(path)
                with suppress(InputError):
                    shelf = subset_shelf((read_fit(fits[0]).subset or ("",))[0], path.name)
            basis = {key: state[key] for key in state.keys() - {"fit"}}
            inner.append(Receipt(f"{name}/", {".": basis}, name.partition("/")[0], shelf))

    def complete(name: str) -> Receipt:
        stem = name.removeprefix("plots/")
        question = next((each for start, each in _QUESTIONS.items() if stem.startswith(start)), "")
        basis = {key: state[key] for key in state.keys() - {"model"}}
        if name.endswith(".ok"):
            return Receipt(name, {".": basis})
        basis |= {"run": "unknown"} if question == "run" else {}
        summed_up = subsets if question in ("subsets", "index") else {}
        return Receipt(name, {".": basis, **summed_up}, question, command="run" * (question != "predict"))

    if inner or saved_fits(folder):
        with changing(folder, options.say) as record:
            if not record["state"]:  # another job may have been first
                complete_receipts(folder, inner, complete)
                record |= latest | {"state": state | {"run": "unknown"} if latest else {"spec": None}}


def subset_shelf(column: str, name: str) -> str:
    """Where the fits of a subset's folder wait while another column's subsets are current."""
    return f"by-{token(column)[:8]}/{name}"


def comparison_folder(names: Sequence[str], options: Options) -> Path:
    """The folder of a comparison of the models so named."""
    joined = "_vs_".join(names).encode()
    if len(joined) > _LONGEST_FOLDER:
        joined = joined[: _LONGEST_FOLDER - 9] + b"_" + hashlib.sha256(joined).hexdigest()[:8].encode()
    return options.root / "compare" / joined.decode(errors="ignore")


def withdraw_marks(command: str, paths: Sequence[Path], options: Options) -> list[Path]:
    """Remove the `.ok` files of a failed call, however wrong its flags or specs. Returns their folders."""
    found = [_places(path, options) for path in paths]
    folders = [folder for places in found for _, folder in places]
    if command == "compare":
        folders = [comparison_folder([places[0][0] for places in found if places], options)]
    for folder in folders:
        with suppress(BglmError, ValueError):
            unmark(folder, command)
    return folders


def _places(path: Path, options: Options) -> list[tuple[str, Path]]:
    """The label and the folder that a spec has, or had when it could last be read."""
    with suppress(BglmError, OSError):
        job = open_job(
            path, replace(options, algorithm=None, draws=None, chains=None, seed=None, force=False)
        )
        return [(job.label, job.folder)]
    if saved_fits(path):
        homes = [home_of(path, options)]
    else:
        settings = {
            key.strip(): value for key, _, value in (each.partition("=") for each in options.overrides)
        }
        if name := options.name or settings.get("name", "").strip(" '\""):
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
    if not (folder / PRIVATE).is_dir():
        return
    upgrade_folder(folder, options)
    with changing(folder, options.say) as record:
        record["state"]["run"] = outcome and token(outcome)

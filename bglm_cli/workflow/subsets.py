"""`--by COLUMN`: one model for each level, each in a folder of its own."""

import hashlib
from collections import Counter
from dataclasses import replace
from urllib.parse import quote

from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.factors import has_stated_order
from bglm_cli.data.levels import as_factor
from bglm_cli.data.prepare import Dataset
from bglm_cli.errors import InputError, Where
from bglm_cli.model.build import load_dataset
from bglm_cli.workflow.job import Job

MOST_SUBSETS = 10_000
LONGEST_FOLDER_NAME = 120  # bytes


def split_job(job: Job, column: str) -> list[Job]:
    where = Where(key=f"--by {column}")
    if job.source:
        raise InputError("A saved fit cannot be split.", where, "Give its spec instead.")
    labels = as_factor(load_dataset(job.written, EncoderState()).column(column, where))
    levels = [str(level) for level in labels.cat.remove_unused_categories().cat.categories]
    if not 0 < len(levels) <= MOST_SUBSETS:
        problem = f"'{column}' has {len(levels):,} different values on the model's rows."
        raise InputError(
            problem, where, f"Name a column with 1 to {MOST_SUBSETS:,}, or derive one with cut()."
        )
    if missing := int(labels.isna().sum()):
        job.options.say(f"{job.label}: {missing:,} row(s) have no {column}, and so are in no subset.")
    return [
        replace(job, home=job.home / "by" / name, subset=(column, level))
        for level, name in zip(levels, folder_names(levels), strict=True)
    ]


def rows_of_level(dataset: Dataset, column: str, level: str, learned: EncoderState) -> Dataset:
    """Derived columns keep the whole table's centres and scales, so that the subsets' estimates compare."""
    part = dataset.take((as_factor(dataset.column(column)) == level).to_numpy())
    frame = part.frame.copy()
    for name in frame.select_dtypes("category"):
        if not has_stated_order(name, learned):
            frame[name] = frame[name].cat.remove_unused_categories()
    return replace(part, frame=frame)


def folder_names(levels: list[str]) -> list[str]:
    """A level's own text wherever that is safe in a path, and distinct even where case is ignored."""
    names = [
        "".join(c if c.isalnum() or c in " +,-.=_" else quote(c, safe="") for c in text) for text in levels
    ]
    names = ["%2E" + name[1:] if name.startswith(".") else name for name in names]
    counts = Counter(name.casefold() for name in names)
    return [
        name
        if counts[name.casefold()] == 1 and 0 < len(name.encode()) <= LONGEST_FOLDER_NAME
        else f"{name[:30]}~{hashlib.sha256(level.encode()).hexdigest()[:8]}"
        for level, name in zip(levels, names, strict=True)
    ]

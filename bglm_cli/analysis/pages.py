"""Spreading many panels or rows over several figures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from bglm_cli.analysis.finding import Figure

PANELS_PER_PAGE = 12
ROWS_PER_PAGE = 50


def paged(figure: Figure, items: Sequence[Any], per_page: int = PANELS_PER_PAGE) -> Iterator[Figure]:
    """`name`, `name_2` and so on, each with its share as `data["items"]`. No items give no figure."""
    count = math.ceil(len(items) / per_page)
    for page in range(count):
        shown = {"items": items[page * per_page : (page + 1) * per_page]}
        yield replace(
            figure,
            name=f"{figure.name}_{page + 1}" if page else figure.name,
            title=f"{figure.title} ({page + 1} of {count})" if count > 1 else figure.title,
            data={**figure.data, **shown, **({"caption": ""} if page else {})},
        )

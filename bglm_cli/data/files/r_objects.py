"""R's .rds and .rda files. They are parsed, and nothing in them runs."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import rdata

from bglm_cli.data.files.table import Cells, DataTable, file_error, only_table, tidy
from bglm_cli.data.files.typed import with_labels
from bglm_cli.errors import suggest
from bglm_cli.formula.deparse import format_number
from bglm_cli.spec.data import DataSpec

Type = rdata.parser.RObjectType


@dataclass(frozen=True)
class _Reader:
    """Converts single vectors, so that an odd column or object elsewhere in the file does no harm."""

    encoding: str

    def strings(self, vector: Any) -> list[str | None]:
        vector = _resolved(vector)
        convert: Any = rdata.conversion.convert_char
        return [convert(item, default_encoding=self.encoding) for item in (vector and vector.value) or ()]

    def pairs(self, pairlist: Any) -> dict[str, Any]:
        found = {}
        while pairlist is not None and pairlist.info.type == Type.LIST:
            name = rdata.conversion.convert_char(
                _resolved(pairlist.tag).value, default_encoding=self.encoding
            )
            found[str(name)], pairlist = _resolved(pairlist.value[0]), pairlist.value[1]
        return found

    def attribute(self, vector: Any, name: str) -> list[Any]:
        return self.strings(self.pairs(vector.attributes).get(name))

    def values(self, vector: Any) -> pa.Array:
        return (
            pa.array(self.strings(vector), pa.string()) if vector.info.type == Type.STR else _numbers(vector)
        )

    def cells(self, vector: Any, row_count: int) -> Cells:
        classes = self.attribute(vector, "class")
        if (
            vector.info.type not in (Type.STR, Type.INT, Type.REAL, Type.LGL)
            or len(vector.value) != row_count
        ):
            return Cells(pa.chunked_array([pa.nulls(row_count, pa.list_(pa.null()))]), typed=True)
        values = self.values(vector)
        if "factor" in classes:
            stored = self.attribute(vector, "levels")
            absent = "<NA>" if "NA" in stored else "NA"
            levels = tuple(absent if level is None else level for level in stored)
            text = pa.chunked_array([pa.array(levels, pa.string()).take(pc.subtract(values, 1))])
            return Cells(
                text,
                True,
                levels,
                "ordered" in classes,
                {},
                self.contrasts(vector, levels),
                absent if None in stored else None,
            )
        if "integer64" in classes:  # bit64 keeps an integer's bits in a double
            bits = np.ascontiguousarray(vector.value, dtype=float).view(np.int64)
            values = pa.array(bits, mask=bits == np.iinfo(np.int64).min)
        elif "Date" in classes:
            values = pc.floor(values).cast(pa.int32(), safe=False).cast(pa.date32())
        elif "POSIXct" in classes:
            unit, scale = ("s", 1.0) if pc.all(pc.equal(values, pc.floor(values))).as_py() else ("us", 1e6)
            values = (
                pc.round(pc.multiply(values, scale)).cast(pa.int64(), safe=False).cast(pa.timestamp(unit))
            )
        return with_labels(
            Cells(pa.chunked_array([self.declared(vector, values)]), True), self.labels(vector)
        )

    def contrasts(self, factor: Any, levels: tuple[str, ...]) -> dict[str, Any] | None:
        """What `contrasts(x) <-` stored: a matrix with its columns' names, or the name of a function."""
        stored = self.pairs(factor.attributes).get("contrasts")
        if stored is None:
            return None
        if stored.info.type not in (Type.INT, Type.REAL, Type.LGL):
            name = self.strings(stored)[0] if stored.info.type == Type.STR else "a sparse matrix"
            return {"levels": list(levels), "function": name}
        matrix = np.ma.filled(stored.value.astype(float), np.nan).reshape(len(levels), -1, order="F")
        dimnames = self.pairs(stored.attributes).get("dimnames")
        names = self.strings(dimnames.value[1]) if dimnames else []
        numbered = [str(column + 1) for column in range(matrix.shape[1])]
        return {"levels": list(levels), "matrix": matrix.tolist(), "names": names or numbered}

    def labels(self, vector: Any) -> Mapping[Any, str]:
        """haven's value labels."""
        labels = self.pairs(vector.attributes).get("labels")
        if labels is None or labels.info.type not in (Type.STR, Type.INT, Type.REAL):
            return {}
        pairs = zip(self.values(labels).to_pylist(), self.attribute(labels, "names"), strict=False)
        return {code: label for code, label in pairs if code is not None}

    def declared(self, vector: Any, values: pa.Array) -> pa.Array:
        """Without the codes that haven carried over from SPSS as missing."""
        attributes = self.pairs(vector.attributes)
        if "na_values" in attributes:
            codes = self.values(attributes["na_values"]).cast(values.type)
            values = pc.if_else(pc.is_in(values, codes), None, values)
        if "na_range" in attributes:
            low, high = attributes["na_range"].value
            values = pc.if_else((low <= vector.value) & (vector.value <= high), None, values)
        return values


def _resolved(item: Any) -> Any:
    return item.referenced_object if item is not None and item.info.type == Type.REF else item


def _numbers(vector: Any) -> pa.Array:
    values = np.ma.getdata(vector.value)
    return pa.array(values, mask=np.ma.getmaskarray(vector.value) | (values != values))


def _deferred_strings(state: Any) -> tuple[Any, list[Any]]:
    """R saves as.character(numbers) as the numbers. rdata's own conversion loses NA, and R's 15 digits."""
    numbers = state.value[0].value
    is_real = numbers.dtype.kind == "f"
    plain = np.ma.getdata(numbers)
    absent = np.ma.getmaskarray(numbers) | (plain != plain)
    texts = [format_number(number) if is_real else str(number) for number in plain.tolist()]
    info = partial(rdata.parser.RObjectInfo, object=False, attributes=False, tag=False, reference=0)
    char = info(type=Type.CHAR, gp=rdata.parser.CharFlags.ASCII)
    items = [
        rdata.parser.RObject(char, None if gap else text.encode(), None)
        for text, gap in zip(texts, absent, strict=True)
    ]
    return info(type=Type.STR, gp=0), items


def read_r(path: Path, options: DataSpec, wanted: Collection[str]) -> DataTable:
    """The data frame of an .rds file, or the one of an .rda file that has the wanted columns."""
    constructors = {**rdata.parser.DEFAULT_ALTREP_MAP, b"deferred_string": _deferred_strings}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about extensions: an .rds named .rda is read all the same
        parsed = rdata.parser.parse_file(path, altrep_constructor_dict=constructors)
    reader = _Reader(options.encoding or parsed.extra.encoding or "utf-8")
    is_workspace = parsed.object.info.type == Type.LIST
    objects = reader.pairs(parsed.object) if is_workspace else {options.object or "": parsed.object}
    frames = {name: item for name, item in objects.items() if "data.frame" in reader.attribute(item, "class")}
    headers = {
        name: [tidy(n or "") for n in reader.attribute(item, "names")] for name, item in frames.items()
    }
    chosen = _choose(headers, path, options.object, wanted)
    row_count = _row_count(reader.pairs(frames[chosen].attributes)["row.names"])

    def cells(position: int) -> Cells:
        return reader.cells(_resolved(frames[chosen].value[position]), row_count)

    return DataTable(path, tuple(headers[chosen]), np.arange(row_count) + 1, cells)


def _row_count(row_names: Any) -> int:
    """R stores the names 1 to n as c(NA, -n)."""
    names = row_names.value
    is_compact = row_names.info.type == Type.INT and len(names) == 2 and np.ma.getmaskarray(names)[0]
    return abs(int(names[1])) if is_compact else len(names)


def _choose(headers: dict[str, list[str]], path: Path, stated: str | None, wanted: Collection[str]) -> str:
    if not headers:
        raise file_error(path, "The file holds no data frame.", "In R, save one with saveRDS(data, file).")
    if stated is not None:
        if stated not in headers:
            problem = f"There is no data frame '{stated}', which data.object names."
            raise file_error(path, problem, suggest(stated, headers))
        return stated
    fitting = [name for name, header in headers.items() if all(tidy(column) in header for column in wanted)]
    return only_table(fitting or list(headers), "any of these data frames", "data.object", path)

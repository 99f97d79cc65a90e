"""What a sentence calls a model's parameters, and the values of its columns."""

import re
from functools import cached_property
from typing import Any

from bglm_cli.analysis.effects.grid import short_label
from bglm_cli.model.model import Model
from bglm_cli.report.labels import Labels
from bglm_cli.report.prose.wording import in_words, with_minus
from bglm_cli.terms.blocks import Varying

_VAGUE = ("yes", "no", "true", "false")  # levels that mean nothing without their column
_LONG_NUMBER = re.compile(r"(?<![\w.])\d+\.\d{3,}(?![\w.])")
# The parameters of special terms, by the start of their names
_TERM_NOUNS = {
    "sdcar": "the spatial SD",
    "rhocar": "the spatially structured share of the variance",
    "car": "the spatial autocorrelation",
    "ar": "the autoregressive coefficient",
    "ma": "the moving-average coefficient",
    "cosy": "the residual correlation",
    "sderr": "the SD of the latent residuals",
    "df": "the degrees of freedom of the group effects",
    "theta": "the mixing proportion",
}


def _brief(number: re.Match[str]) -> str:
    """Two decimals, or three figures."""
    value = float(number[0])
    return f"{value:.2f}" if value >= 1 else f"{value:.3g}"


class Names:
    """A model's words. The spec's labels are in all of them."""

    def __init__(self, model: Model) -> None:
        self.model, self.labels = model, Labels.of(model)

    def column(self, name: str) -> str:
        """A column, or an expression of columns."""
        return self.labels(name)

    def phrase(self, text: str) -> str:
        """One of bglm's own phrases, with labels and true minus signs."""
        text = re.sub(r"at the mean [^;]*", lambda found: _LONG_NUMBER.sub(_brief, found[0]), text)
        return with_minus(self.labels.within(text))

    def subject(self, text: str) -> str:
        """What a linear predictor is of, which may begin with the response's name."""
        for name in self.labels.responses:
            if text.startswith((f"{name} ", f"{name},")) and not text.startswith(f"{name} = "):
                return self.column(name) + text.removeprefix(name)
        return self.phrase(text)

    def level(self, column: str, value: Any) -> str:
        """One of a column's values."""
        written = short_label(value)
        text = self.labels.level(column, written)
        return with_minus(
            _LONG_NUMBER.sub(_brief, text) if text == written and isinstance(value, float) else text
        )

    def setting(self, column: str, value: Any) -> str:
        """As in `dose = 0.5`."""
        return f"{self.labels.heading(column)} = {self.level(column, value)}"

    def speaks_for_itself(self, column: str, value: Any) -> bool:
        """Whether a level is a word that needs no column beside it, as `placebo` is and `2` is not."""
        text = self.level(column, value)
        return bool(re.match(r"[^\W\d_]\D", text)) and text.lower() not in _VAGUE

    def parameter(self, name: str) -> str:
        """A noun phrase, such as `the coefficient of Days` or `the SD of the intercept across Subject`."""
        labels, (kind, predictor) = self.labels, self.labels.parameters.get(name, ("", ""))
        if name in labels.declared:
            return labels(name)
        text = labels.term(name)
        if name in self._family:
            return self._family[name]
        if name.startswith(("sd_", "cor_")) and "__" in name:
            group, *terms = name.partition("_")[2].split("__")
            own = [self._stratified.get((group, term)) for term in terms]
            varying, stratum = own[0] or (None, "")
            words = [self._varying(each[0]) if each else term for each, term in zip(own, terms, strict=True)]
            what = "the Student-t scale of" if varying and varying.is_student else "the SD of"
            what = what if name.startswith("sd_") else "the correlation between"
            within = f" for {self.setting(varying.by, stratum)}" if varying and varying.by else ""
            return f"{what} {in_words(words)} across {labels.product(group)}{within}"
        if kind in ("intercept", "centered"):
            index = re.search(r"\[(.*)\]", name)
            place = " of ".join(index[1].rsplit(",", 1)[::-1]) if index else ""  # after any stratum
            return (
                f"threshold {place}" if index else "the intercept"
            ) + f" of {self._in_mixture.get(predictor) or labels.product(predictor)}" * bool(predictor)
        if kind == "b":
            if name.startswith("b_"):
                text = labels.product(name[2:].removeprefix(f"{predictor}_"), "{} ({})")
                text += f" for {self._predictor(predictor)}" * bool(predictor)
            return f"the coefficient of {text}"
        if name.startswith("corme__"):
            pair = [labels.product(each) for each in name.split("__")[1:]]
            return f"the correlation between the true {' and the true '.join(pair)}"
        if found := re.fullmatch(r"(cortime|rescor)(?:_([^_].*?))?__(.+)__(.+)", name):
            kind, response, *pair = found.groups()
            first, second = map(self.column, pair) if kind == "rescor" else pair
            of = f" of {self.column(response)}" if response else ""
            return f"the residual correlation between {first} and {second}{of}"
        if noun := _TERM_NOUNS.get(re.split(r"[_\[\d]", name)[0]):
            return f"{noun} ({name})"
        return f"the {text[0].lower() * (text[1].islower()) or text[0]}{text[1:]}" if " of " in text else text

    def _predictor(self, name: str) -> str:
        return self._in_mixture.get(name) or self.column(name)

    @cached_property
    def _in_mixture(self) -> dict[str, str]:
        """The parameters of a mixture's components, whose own names say little."""
        return {name: text for name, text in self._family.items() if " component " in text}

    @cached_property
    def _stratified(self) -> dict[tuple[str, str], tuple[Varying, str]]:
        """Each varying coefficient and level of `by`, by the grouping and the label in an SD's name."""
        return {
            (block.label, varying.label_in(number)): (varying, stratum)
            for block in self.model.groupings
            for varying in block.coefficients
            for number, stratum in enumerate(varying.strata)
        }

    def parameters(self, names: list[str], most: int = 8) -> str:
        """A list of them, in which the coefficients share their first words."""
        words, lead = list(map(self.parameter, names)), "the coefficient of "
        for whole, every in self._sets.items():
            if len(every) > 1 + ("coefficients" in whole) and every <= set(names):
                words = [whole if name in every else word for name, word in zip(names, words, strict=True)]
        words = list(dict.fromkeys(words))
        terms = [word.removeprefix(lead) for word in words if word.startswith(lead)]
        if len(terms) < 2:
            return in_words(words, most)
        others = [word for word in words if not word.startswith(lead)]
        shared = f"the coefficients of {in_words(terms, most)}"
        return f"{in_words(others, most)}, and {shared}" if others else shared

    def _varying(self, varying: Varying) -> str:
        """As in `the slope of x for sigma`. Under cs(), its name ends with a threshold's number."""
        predictor = self.labels.product(varying.label.removesuffix(varying.name).removesuffix("_"))
        name = re.sub(r"\[\d+\]$", "", varying.name)
        if name == "Intercept":
            text = "the intercept" + f" of {predictor}" * bool(predictor)
        else:
            text = f"the slope of {self.labels.product(name)}" + f" for {predictor}" * bool(predictor)
        return text + f" at threshold {varying.name[len(name) + 1 : -1]}" * (name != varying.name)

    def operand(self, text: str) -> str:
        """One side of a hypothesis, in which a coefficient may have lost its `b_`."""
        name = next((name for name in (text, f"b_{text}") if name in self.labels.parameters), None)
        return self.parameter(name) if name else self.phrase(text).replace(" - ", " − ")

    @cached_property
    def _sets(self) -> dict[str, set[str]]:
        """The sets of parameters that a list may give by one name, if it has the whole set."""
        wholes = {"sd_": "the group-level SDs", "cor_": "the group-level correlations"}
        wholes |= {"cortime_": "the residual correlations"}
        for simplex in (own for each in self.model.submodels for own in each.response.family.simplexes):
            wholes[simplex.name] = f"the {simplex.meaning}"
        found: dict[str, set[str]] = {}
        several = len({own for kind, own in self.labels.parameters.values() if kind == "b"}) > 1
        for name, (kind, predictor) in self.labels.parameters.items():
            whole = next((text for start, text in wholes.items() if name.startswith(start)), "")
            if kind == "b":
                whole = (
                    "the regression coefficients"
                    + f" for {self._predictor(predictor) or 'the mean'}" * several
                )
            elif "[" in name and not whole:
                whole = (
                    "the thresholds" if kind == "centered" else f"the elements of {name.partition('[')[0]}"
                )
            if whole and kind != "intercept":
                found.setdefault(whole, set()).add(name)
        return found

    @cached_property
    def _family(self) -> dict[str, str]:
        """The family's own parameters, by what the family says that they are."""
        found, several = {}, len(self.model.submodels) > 1
        for submodel in self.model.submodels:
            for dpar in submodel.response.dpars:
                meaning = dpar.meaning.partition(":")[0].replace("(y", f"({self.column(submodel.name)}")
                meaning = meaning.replace(", in component", " in component")
                is_noun = not meaning.startswith(("the ", "above ")) and "," not in meaning
                residual = "residual " * (submodel.response.family.has_residuals and dpar.name == "sigma")
                text = f"the {residual}{meaning} ({dpar.name})" if is_noun else f"the {dpar.name} parameter"
                name = f"{dpar.name}_{submodel.name}" if several else dpar.name
                found[name] = text + f" of {self.column(submodel.name)}" * several
        return found

"""Which predictor a parameter belongs to, and the names and prior keys that follow, as brms forms them."""

from dataclasses import dataclass

from bglm_cli.priors.keys import Key


def joined(*parts: str) -> str:
    """The parts that are not empty, joined by underscores."""
    return "_".join(part for part in parts if part)


@dataclass(frozen=True)
class Scope:
    """The response and the distributional or non-linear parameter that a predictor is for."""

    dpar: str = "mu"
    response: str = ""  # empty when the model has one response
    nlpar: str = ""
    is_mean: bool = True  # of mu, or of one category's mu; never of a non-linear parameter

    @property
    def _dpar_label(self) -> str:
        return "" if self.dpar == "mu" else self.dpar

    @property
    def label(self) -> str:
        """Empty for the mean of a lone response."""
        return joined(self._dpar_label, self.response, self.nlpar)

    def name(self, prefix: str, coefficient: str) -> str:
        """brms's name for a parameter of this predictor, such as b_sigma_x."""
        return joined(prefix, self.label, coefficient)

    def class_keys(self, prefix: str, separator: str = "_") -> list[Key]:
        """The keys that reach a class of this predictor's parameters, narrowest first."""
        labels = [self.label, joined(self._dpar_label, self.nlpar)]
        labels = [label for label in labels if label] + ([self.response, ""] if self.is_mean else [])
        return [
            Key(f"{prefix}{separator}{label}", f"the class {prefix} of {label}")
            if label
            else Key(prefix, f"the class {prefix}")
            for label in dict.fromkeys(labels)
        ]

    def keys(self, prefix: str, coefficient: str) -> list[Key]:
        """The keys of one coefficient: its own name, the same in every response, then its classes."""
        shared = Scope(self.dpar, "", self.nlpar)
        scopes = dict.fromkeys((self.label, shared.label, *([""] if self.is_mean else [])))
        own = [
            Key(joined(prefix, label, coefficient), f"the coefficient {coefficient} of {label or 'the mean'}")
            for label in scopes
        ]
        return own + self.class_keys(prefix)

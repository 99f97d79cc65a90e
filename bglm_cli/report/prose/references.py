"""The works that a report can cite. Its list of references holds those that its text names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_ACCENTS = {"\u0308": '"', "\u0301": "'", "\u030a": "r "}  # combining marks, as TeX's commands


@dataclass(frozen=True)
class Reference:
    """An article, or a book if it has no volume. A detail that was not checked is left empty."""

    authors: str  # as in "Gelman, A.; Hill, J."
    year: int
    title: str
    source: str  # the journal or the publisher
    volume: str = ""
    pages: str = ""
    doi: str = ""
    cited_as: str = ""  # with more of its authors, if another work has the same first one and year

    @property
    def names(self) -> str:
        """The authors as a citation gives them."""
        first, *others = (author.partition(",")[0] for author in self.authors.split("; "))
        return self.cited_as or (f"{first} et al." if len(others) > 1 else " and ".join((first, *others)))

    def is_cited_in(self, text: str) -> bool:
        """As in `(Gelman et al., 2019)`, `Gelman et al. (2019)` or `Kruschke's (2018)`."""
        names = re.escape(self.names).replace(r"\ and\ ", r"\ (?:and|&)\ ")
        return bool(re.search(rf"(?<![\w-]){names}(?:'s)?,? \(?(?:\d{{4}}, )?{self.year}\b", text))

    @property
    def text(self) -> str:
        """In the manner of the APA."""
        *others, last = self.authors.split("; ")
        authors = f"{', '.join(others)}, & {last}" if others else last
        source = ", ".join(filter(None, (self.source, self.volume, self.pages.replace("-", "–"))))
        return f"{authors} ({self.year}). {self.title}. {source}." + f" https://doi.org/{self.doi}" * bool(
            self.doi
        )

    @property
    def entry(self) -> str:
        """As BibTeX, in ASCII. Braces keep the title's capitals."""
        key = re.sub(r"[^a-z]", "", unicodedata.normalize("NFD", self.authors.partition(",")[0].lower()))
        topic = re.findall(r"[a-z]{4,}", self.title.lower())[0]
        fields = {
            "author": self.authors.replace("; ", " and "),
            "title": f"{{{self.title}}}",
            "journal" if self.volume else "publisher": self.source,
            "year": str(self.year),
            "volume": self.volume,
            "pages": self.pages.replace("-", "--"),
            "doi": self.doi,
        }
        lines = "".join(f"  {name} = {{{_as_tex(value)}}},\n" for name, value in fields.items() if value)
        return f"@{'article' if self.volume else 'book'}{{{key}{self.year}{topic},\n{lines}}}\n"


def _as_tex(text: str) -> str:
    text = unicodedata.normalize("NFD", text).replace("ø", r"{\o}").replace("–", "--").replace("&", r"\&")
    return re.sub(f"(.)([{''.join(_ACCENTS)}])", lambda found: f"{{\\{_ACCENTS[found[2]]}{found[1]}}}", text)


def cited_in(texts: Iterable[str]) -> list[Reference]:
    """The works that the texts cite, in alphabetical order."""
    whole = "\n".join(texts)
    cited = (each for each in REFERENCES if each.is_cited_in(whole))
    return sorted(cited, key=lambda each: (each.authors.partition(",")[0].casefold(), each.year))


def bibtex(references: Sequence[Reference]) -> str:
    """The text of a .bib file."""
    return "\n".join(each.entry for each in references)


# fmt: off
REFERENCES = (
    Reference(
        "Hinne, M.; Gronau, Q. F.; van den Bergh, D.; Wagenmakers, E.-J.", 2020,
        "A conceptual introduction to Bayesian model averaging",
        "Advances in Methods and Practices in Psychological Science", "3", "200-215",
    ),
    Reference(
        "Hoeting, J. A.; Madigan, D.; Raftery, A. E.; Volinsky, C. T.", 1999,
        "Bayesian model averaging: A tutorial", "Statistical Science", "14",
    ),
    Reference(
        "Yao, Y.; Vehtari, A.; Simpson, D.; Gelman, A.", 2018,
        "Using stacking to average Bayesian predictive distributions", "Bayesian Analysis", "13",
    ),
    Reference(
        "Besag, J.; York, J.; Mollié, A.", 1991,
        "Bayesian image restoration, with two applications in spatial statistics",
        "Annals of the Institute of Statistical Mathematics", "43", "1-20", "10.1007/BF00116466",
    ),
    Reference(
        "Bürkner, P.-C.", 2017, "brms: An R package for Bayesian multilevel models using Stan",
        "Journal of Statistical Software", "80", "1-28", "10.18637/jss.v080.i01",
    ),
    Reference(
        "Bürkner, P.-C.; Charpentier, E.", 2020,
        "Modelling monotonic effects of ordinal predictors in Bayesian regression models",
        "British Journal of Mathematical and Statistical Psychology", "73", "420-451", "10.1111/bmsp.12195",
    ),
    Reference(
        "Bürkner, P.-C.; Gabry, J.; Vehtari, A.", 2020,
        "Approximate leave-future-out cross-validation for Bayesian time series models",
        "Journal of Statistical Computation and Simulation", "90", "2499-2523",
    ),
    Reference(
        "Bürkner, P.-C.; Gabry, J.; Vehtari, A.", 2021,
        "Efficient leave-one-out cross-validation for Bayesian non-factorized normal and Student-t models",
        "Computational Statistics", "36", "1243-1261",
    ),
    Reference(
        "Carpenter, B.; Gelman, A.; Hoffman, M. D.; Lee, D.; Goodrich, B.; Betancourt, M.; Brubaker, M.; "
        "Guo, J.; Li, P.; Riddell, A.", 2017, "Stan: A probabilistic programming language",
        "Journal of Statistical Software", "76", "1-32", "10.18637/jss.v076.i01",
    ),
    Reference(
        "Cox, D. R.", 1972, "Regression models and life-tables",
        "Journal of the Royal Statistical Society, Series B", "34", "", "10.1111/j.2517-6161.1972.tb00899.x",
    ),
    Reference(
        "Gabry, J.; Simpson, D.; Vehtari, A.; Betancourt, M.; Gelman, A.", 2019,
        "Visualization in Bayesian workflow",
        "Journal of the Royal Statistical Society, Series A", "182", "389-402", "10.1111/rssa.12378",
    ),
    Reference(
        "Gelman, A.; Goodrich, B.; Gabry, J.; Vehtari, A.", 2019, "R-squared for Bayesian regression models",
        "The American Statistician", "73", "307-309", "10.1080/00031305.2018.1549100",
    ),
    Reference(
        "Gelman, A.; Little, T. C.", 1997,
        "Poststratification into many categories using hierarchical logistic regression",
        "Survey Methodology", "23", "127-135",
    ),
    Reference(
        "Higgins, J. P. T.; Thompson, S. G.", 2002, "Quantifying heterogeneity in a meta-analysis",
        "Statistics in Medicine", "21", "1539-1558", "10.1002/sim.1186",
    ),
    Reference(
        "Hoffman, M. D.; Gelman, A.", 2014,
        "The No-U-Turn sampler: Adaptively setting path lengths in Hamiltonian Monte Carlo",
        "Journal of Machine Learning Research", "15", "1593-1623",
    ),
    Reference(
        "Kallioinen, N.; Paananen, T.; Bürkner, P.-C.; Vehtari, A.", 2024,
        "Detecting and diagnosing prior and likelihood sensitivity with power-scaling",
        "Statistics and Computing", "34", "57", "10.1007/s11222-023-10366-5",
    ),
    Reference(
        "Kaplan, E. L.; Meier, P.", 1958, "Nonparametric estimation from incomplete observations",
        "Journal of the American Statistical Association", "53", "457-481", "10.1080/01621459.1958.10501452",
    ),
    Reference(
        "Kass, R. E.; Raftery, A. E.", 1995, "Bayes factors",
        "Journal of the American Statistical Association", "90", "773-795", "10.1080/01621459.1995.10476572",
    ),
    Reference(
        "Kruschke, J. K.", 2018, "Rejecting or accepting parameter values in Bayesian estimation",
        "Advances in Methods and Practices in Psychological Science", "1", "270-280",
        "10.1177/2515245918771304",
    ),
    Reference(
        "Kruschke, J. K.", 2021, "Bayesian analysis reporting guidelines",
        "Nature Human Behaviour", "5", "1282-1291", "10.1038/s41562-021-01177-7",
    ),
    Reference(
        "Kubinec, R.", 2023,
        "Ordered beta regression: A parsimonious, well-fitting model for continuous data with lower and "
        "upper bounds", "Political Analysis", "31", "519-536", "10.1017/pan.2022.20",
    ),
    Reference(
        "Lewandowski, D.; Kurowicka, D.; Joe, H.", 2009,
        "Generating random correlation matrices based on vines and extended onion method",
        "Journal of Multivariate Analysis", "100", "1989-2001", "10.1016/j.jmva.2009.04.008",
    ),
    Reference(
        "Meng, X.-L.; Wong, W. H.", 1996,
        "Simulating ratios of normalizing constants via a simple identity: A theoretical exploration",
        "Statistica Sinica", "6", "831-860",
    ),
    Reference(
        "Nakagawa, S.; Johnson, P. C. D.; Schielzeth, H.", 2017,
        "The coefficient of determination R2 and intra-class correlation coefficient from generalized linear "
        "mixed-effects models revisited and expanded",
        "Journal of the Royal Society Interface", "14", "20170213", "10.1098/rsif.2017.0213",
    ),
    Reference(
        "Piironen, J.; Vehtari, A.", 2017,
        "Sparsity information and regularization in the horseshoe and other shrinkage priors",
        "Electronic Journal of Statistics", "11", "5018-5051", "10.1214/17-EJS1337SI",
    ),
    Reference(
        "Rasmussen, C. E.; Williams, C. K. I.", 2006, "Gaussian processes for machine learning", "MIT Press",
    ),
    Reference(
        "Ratcliff, R.", 1978, "A theory of memory retrieval",
        "Psychological Review", "85", "59-108", "10.1037/0033-295X.85.2.59",
    ),
    Reference(
        "Riebler, A.; Sørbye, S. H.; Simpson, D.; Rue, H.", 2016,
        "An intuitive Bayesian spatial model for disease mapping that accounts for scaling",
        "Statistical Methods in Medical Research", "25", "1145-1165", "10.1177/0962280216660421",
    ),
    Reference(
        "Riutort-Mayol, G.; Bürkner, P.-C.; Andersen, M. R.; Solin, A.; Vehtari, A.", 2023,
        "Practical Hilbert space approximate Bayesian Gaussian processes for probabilistic programming",
        "Statistics and Computing", "33", "17", "10.1007/s11222-022-10167-2",
    ),
    Reference(
        "Vehtari, A.; Gelman, A.; Gabry, J.", 2017,
        "Practical Bayesian model evaluation using leave-one-out cross-validation and WAIC",
        "Statistics and Computing", "27", "1413-1432", "10.1007/s11222-016-9696-4",
    ),
    Reference(
        "Vehtari, A.; Gelman, A.; Simpson, D.; Carpenter, B.; Bürkner, P.-C.", 2021,
        "Rank-normalization, folding, and localization: An improved R-hat for assessing convergence of MCMC",
        "Bayesian Analysis", "16", "667-718", "10.1214/20-BA1221",
    ),
    Reference(
        "Vehtari, A.; Simpson, D.; Gelman, A.; Yao, Y.; Gabry, J.", 2024,
        "Pareto smoothed importance sampling", "Journal of Machine Learning Research", "25",
    ),
    Reference(
        "Wagenmakers, E.-J.; Lodewyckx, T.; Kuriyal, H.; Grasman, R.", 2010,
        "Bayesian hypothesis testing for psychologists: A tutorial on the Savage–Dickey method",
        "Cognitive Psychology", "60", "158-189", "10.1016/j.cogpsych.2009.12.001",
    ),
    Reference(
        "Wagenmakers, E.-J.; Gronau, Q. F.; Dablander, F.; Etz, A.", 2022, "The support interval",
        "Erkenntnis", "87", "589-601", "10.1007/s10670-019-00209-z",
    ),
    Reference(
        "Wood, S. N.", 2017, "Generalized additive models: An introduction with R (2nd ed.)",
        "Chapman and Hall/CRC", doi="10.1201/9781315370279",
    ),
    Reference(
        "Zhang, L.; Carpenter, B.; Gelman, A.; Vehtari, A.", 2022,
        "Pathfinder: Parallel quasi-Newton variational inference", "Journal of Machine Learning Research",
        "23", cited_as="Zhang, Carpenter, et al.",
    ),
    Reference(
        "Zhang, Y. D.; Naughton, B. P.; Bondell, H. D.; Reich, B. J.", 2022,
        "Bayesian regression using a prior on the model fit: The R2-D2 shrinkage prior",
        "Journal of the American Statistical Association", "117", "862-874", "10.1080/01621459.2020.1825449",
    ),
)
# fmt: on

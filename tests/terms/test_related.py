"""Maps, pedigrees and trees: their covariances against dense algebra and R, and the files that hold them."""

import json
import pickle
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bglm_cli as bglm
from bglm_cli.errors import InputError
from bglm_cli.model.build import covariance_files
from bglm_cli.terms.parameters import State
from bglm_cli.workflow.dependencies import dependencies
from bglm_cli.workflow.job import open_job
from bglm_cli.workflow.options import Options
from tests.models import SAMPLE_DATA, model_of

R = json.loads((Path(__file__).parents[1] / "reference" / "related.json").read_text())
AREAS = list("abcdefghi")
EDGES = [tuple(pair) for pair in ("ab", "ac", "bc", "cd", "de", "fg", "gh")]  # two parts, and the island i
W = pd.DataFrame(0, AREAS, AREAS)
for one, other in EDGES:
    W.loc[one, other] = W.loc[other, one] = 1
TABLE = pd.DataFrame({"area": AREAS * 2, "y": np.arange(18) % 5})


def car_model(folder, text=None, kind="icar", table=TABLE, name="map.csv", **spec):
    (folder / name).write_bytes(text if isinstance(text, bytes) else (text or W.to_csv()).encode())
    return model_of(
        table, f'y ~ car("{folder / name}", gr = area, type = "{kind}")', family="poisson", **spec
    )


def values_of(model, **named):
    return np.array([[named.get(parameter.name, 0.0) for parameter in model.parameters]])


def dense_covariance(kind, sd, share):
    counts = W.sum().to_numpy()
    if kind == "escar":
        return sd**2 * np.linalg.inv(np.diag(np.maximum(counts, 1)) - share * W.to_numpy())
    intrinsic = np.linalg.pinv(np.diag(counts) - W.to_numpy(), hermitian=True, rcond=1e-10)
    intrinsic[8, 8] = 1
    if kind != "bym2":
        return sd**2 * intrinsic
    for part in (slice(5), slice(5, 8)):
        intrinsic[part, part] /= stats.gmean(np.diag(intrinsic)[part])
    return sd**2 * (share * intrinsic + (1 - share) * np.eye(9))


@pytest.mark.parametrize("kind", ["escar", "esicar", "icar", "bym2"])
def test_car_has_its_covariance_on_a_map_with_parts_and_an_island(tmp_path, kind):
    model = car_model(tmp_path, kind=kind)
    values, rng = values_of(model, sdcar=0.7, car=0.8, rhocar=0.8), np.random.default_rng(0)
    drawn = [block.covariance.draw(values.repeat(100_000, 0), rng)[:, 0] for block in model.blocks]
    expected = dense_covariance(kind, 0.7, 0.8)
    assert np.cov(sum(drawn).T) == pytest.approx(expected, abs=0.01)
    if kind == "bym2":
        expected -= 0.7**2 * 0.2 * np.eye(9)
    truth = stats.multivariate_normal(cov=expected, allow_singular=True).logpdf(drawn[0][0])
    assert model.blocks[0].log_density(values, np.hstack(drawn)[:1])[0] == pytest.approx(truth)
    in_worker = pickle.loads(cloudpickle.dumps(model))
    assert in_worker.blocks[0].log_density(values, np.hstack(drawn)[:1])[0] == pytest.approx(truth)


def test_car_has_the_names_and_priors_of_brms(tmp_path):
    priors = {
        p.name: p.prior.text for kind in ("escar", "bym2") for p in car_model(tmp_path, kind=kind).parameters
    }
    priors = {name: text for name, text in priors.items() if "car" in name}
    assert priors == {"sdcar": "student_t(3, 0, 2.5)", "car": "uniform(0, 1)", "rhocar": "beta(1, 1)"}
    assert car_model(tmp_path).effect_names[0] == "rcar[a]"


PAIRS = "".join(f"{one},{other}\n" for one, other in EDGES)
BOTH_WAYS = pd.DataFrame(EDGES + [pair[::-1] for pair in EDGES], columns=["from", "to"])
LISTS = [(area, list(W.columns[W[area] > 0])) for area in AREAS]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("shuffled.csv", W.iloc[::-1, [3, 1, 2, 0, 4, 5, 6, 8, 7]].to_csv()),
        ("no_row_names.csv", W.to_csv(index=False)),
        ("numbered_columns.csv", W.set_axis([f"V{k}" for k in range(1, 10)], axis=1).to_csv()),
        ("write_table.txt", W.to_csv(sep=" ", index_label=False)),
        ("row_scaled.csv", W.div(W.sum().clip(1), axis=0).to_csv(sep=";", decimal=",")),
        ("logical.csv", (W + np.eye(9) > 0).to_csv().encode("utf-16")),
        ("excel.csv", ("\ufeff" + W.replace(0, "").to_csv(lineterminator="\r\n") + ",,,\r\n").encode()),
        ("pairs.csv", "area,neighbour\n" + PAIRS),
        ("no_header.csv", PAIRS + "i,\n"),
        ("titled.csv", "Districts\n\n" + W.to_csv()),
        ("excel_hint.csv", "sep=,\nfrom,to\n" + PAIRS),
        ("two_headers.csv", "Districts, 2020\nfrom,to\n" + PAIRS + "i,\n"),
        ("like_an_area.csv", "i,j\n" + PAIRS),
        ("island_first.csv", "i\n" + PAIRS),
        ("commas.csv", BOTH_WAYS.assign(share=0.25).to_csv(sep=";", decimal=",", index=False)),
        ("old_mac.gal", "9\r" + "".join(f"{a} {len(own)}\r{' '.join(own)}\r" for a, own in LISTS)),
        ("both_ways.csv", BOTH_WAYS.to_csv()),
        ("weights.tsv", BOTH_WAYS.assign(weights=0.25).to_csv(sep="\t", index=False) + "i\ti\t0\n"),
        ("map.gal", "0 9 map id\n" + "".join(f"{a} {len(own)}\n{' '.join(own)}\n" for a, own in LISTS)),
    ],
    ids=lambda value: value if len(value) < 25 else "",
)
def test_files_as_people_save_them_give_one_map(tmp_path, name, text):
    assert (
        car_model(tmp_path, text, name=name).learned.maps["rcar"] == car_model(tmp_path).learned.maps["rcar"]
    )


def test_numbered_areas_match_by_position_or_despite_leading_zeros(tmp_path):
    table = TABLE.assign(area=list(range(1, 10)) * 2)
    padded = [f"0{k}" for k in range(1, 10)]
    W.set_axis(padded).set_axis([f"X{name}" for name in padded], axis=1).to_excel(tmp_path / "book.xlsx")
    texts = {
        "bare.csv": W.to_csv(header=False, index=False),
        "padded.csv": W.set_axis(padded).set_axis(padded, axis=1).to_csv(),
    }
    texts["book.xlsx"] = (tmp_path / "book.xlsx").read_bytes()
    for name, text in texts.items():
        found = car_model(tmp_path, text, table=table, name=name).learned.maps["rcar"]
        assert found["edges"] == car_model(tmp_path).learned.maps["rcar"]["edges"], name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (pd.DataFrame(np.triu(W), AREAS, AREAS).to_csv(), "b is a neighbour of a, but not the other way"),
        (W.iloc[:8, :8].to_csv(), "does not name: i"),
        (W.iloc[:, :8].to_csv(), "no matrix and no edge list"),
        (W.rename(columns={"c": "z"}).to_csv(), "do not name the same levels"),
        (W.astype(object).mask(np.eye(9) > 0, "NA").to_csv(), "holds 'NA'"),
        ((W + 1.5).to_csv(), "look like distances"),
        ((0 * W).to_csv(), "No area has a neighbour"),
        ("from,to\n" + PAIRS.upper(), "does not name: a, b"),
        (PAIRS + "D,i\n", "both 'D' and 'd'"),
        (PAIRS.encode("utf-16")[:-1], "cannot be read"),
        ("\n", "is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_a_doubtful_map_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        car_model(tmp_path, text)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("car(W, gr = area)", "must name a file"),
        ('car("@")', "gr must name"),
        ('car("@", gr = area, type = "bym")', "no type 'bym'"),
        ('car("@", gr = area):y2', "cannot be an interaction"),
        ('car("@", gr = area) + car("@", gr = area, type = "icar")', "both be named rcar"),
        ('car("@x", gr = area)', "There is no file"),
        ('s(area, bs = "mrf", xt = list(nb = nb))', "must name a file"),
    ],
)
def test_a_wrong_term_is_refused(tmp_path, term, message):
    W.to_csv(tmp_path / "map.csv")
    with pytest.raises(InputError, match=message):
        model_of(TABLE.assign(y2=range(18)), "y ~ " + term.replace("@", str(tmp_path / "map.csv")))


def test_a_zero_in_an_edge_list_is_a_header_or_an_island_but_never_a_shift(tmp_path):
    table = TABLE.assign(area=list(range(1, 10)) * 2)
    pairs = pd.DataFrame([(AREAS.index(other) + 1, AREAS.index(one) + 1) for one, other in EDGES])
    found = car_model(tmp_path, pairs.to_csv(index=False) + "9,0\n", table=table).learned.maps["rcar"]
    assert found["edges"] == car_model(tmp_path).learned.maps["rcar"]["edges"] and len(found["areas"]) == 9
    with pytest.raises(InputError, match="It names 0"):
        car_model(tmp_path, (pairs - 1).set_axis(["i", "j"], axis=1).to_csv(index=False), table=table)


def test_an_edge_list_has_one_area_for_2_and_2_point_0_and_keeps_its_first_pair(tmp_path):
    table = pd.DataFrame({"area": [1, 2, 3, 4] * 2, "y": range(8)})
    found = car_model(tmp_path, "9,1.0\n1,2.0\n2,3.0\n4,\n", table=table).learned.maps["rcar"]
    assert found["areas"] == list("12349") and found["edges"] == [[0, 1], [0, 4], [1, 2]]


def test_a_change_of_the_map_is_a_change_of_the_data(tmp_path):
    (tmp_path / "spec.yaml").write_text('data: d.csv\nformula: y ~ car("map.csv", gr = area)\n')
    states = []
    for text in (PAIRS, PAIRS, PAIRS + "a,e\n"):
        (tmp_path / "map.csv").write_text(text)
        states.append(open_job(tmp_path / "spec.yaml", Options(out=tmp_path / "results")).state["data"])
    assert states[0] == states[1] != states[2]


def test_deps_lists_the_files_of_each_value(tmp_path):
    (tmp_path / "spec.yaml").write_text('data: $Y.csv\nformula: $Y ~ car("$Y.gal", gr = area)\n')
    found = dependencies(tmp_path / "spec.yaml", each={"Y": ["a", "b"]})
    assert [file.name for file in found] == ["spec.yaml", "a.csv", "a.gal", "b.csv", "b.gal"]


def test_an_area_without_data_stays_on_the_map_and_can_be_predicted(tmp_path):
    model = car_model(tmp_path, table=TABLE[TABLE.area != "c"])
    assert model.blocks[0].levels == tuple("abdefghic") and any(
        "have no data" in note for note in model.notes
    )
    state = State(values_of(model), np.arange(9.0)[None])
    assert model.encode(pd.DataFrame({"area": ["c", "b"]})).linear(state)["mu"].tolist() == [[8, 1]]
    with pytest.raises(InputError, match="not on the fitted map: z"):
        model.encode(pd.DataFrame({"area": ["z"]}))


def test_the_map_is_part_of_the_fingerprint_and_a_dependency(tmp_path):
    model = car_model(tmp_path)
    assert covariance_files(model.spec) == [tmp_path / "map.csv"]
    assert model.signature() != car_model(tmp_path, PAIRS + "a,e\n").signature()


@pytest.mark.parametrize("name", ["joined", "apart"])
def test_an_mrf_smooth_is_that_of_mgcv(tmp_path, name):
    known, letters = R[name], np.array(list(" abcdefg"))
    pd.DataFrame(letters[known["edges"]]).to_csv(tmp_path / "map.csv", index=False)
    table = pd.DataFrame({"area": letters[known["area"]], "y": range(11)})
    model = model_of(table, f'y ~ s(area, bs = "mrf", xt = list(nb = "{tmp_path}/map.csv"))')
    (block,), columns = model.blocks, model.rows.predictors["mu"]
    free = np.linalg.svd(block.covariance.constraints.toarray())[0][
        :, block.covariance.constraints.shape[1] :
    ]
    precision = free.T @ block.covariance.precision_matrix(values_of(model, sds_sarea_1=1)) @ free
    loadings = columns.sparse_effects(7) @ free
    ours, lines = loadings @ np.linalg.solve(precision, loadings.T), columns.matrix[:, 1:]
    theirs = np.reshape(known["unpenalised"], (11, -1))
    assert lines.shape == theirs.shape
    rest = np.eye(11) - lines @ np.linalg.pinv(lines)  # what flat coefficients leave
    assert rest @ theirs == pytest.approx(0 * theirs, abs=1e-7)
    assert rest @ ours @ rest == pytest.approx(rest @ known["covariance"] @ rest, abs=1e-7)


def related_model(folder, text, levels, name="related.txt"):
    (folder / name).write_text(text)
    table = pd.DataFrame({"g": list(levels) * 2, "y": np.sin(np.arange(2 * len(levels)))})
    return model_of(table, f'y ~ (1 | gr(g, cov = "{folder / name}"))')


def relationship(model):
    """Among all the block's levels, from its precision; which must agree with its density and its draws."""
    (block,), values = model.blocks, values_of(model, sd_g__Intercept=1)
    matrix = np.linalg.inv(block.covariance.precision_matrix(values).toarray())
    root = block.covariance.unstandardise(values.repeat(block.size, 0), np.eye(block.size)[:, None])[:, 0]
    assert root.T @ root == pytest.approx(matrix, abs=1e-9)
    assert block.covariance.level_variances == pytest.approx(np.diag(matrix))
    truth = stats.multivariate_normal(cov=matrix).logpdf(root[0])
    assert block.log_density(values, root[:1])[0] == pytest.approx(truth)
    return pd.DataFrame(matrix, block.levels, block.levels)


@pytest.mark.parametrize("text", [R["newick"], "\n".join(R["nexus"])], ids=["newick", "nexus"])
@pytest.mark.parametrize("step", [1, 3])
def test_a_tree_gives_the_covariance_of_ape(tmp_path, text, step):
    tips = R["tips"][::step]
    found = relationship(related_model(tmp_path, text, tips))
    assert found.loc[tips, tips].to_numpy() == pytest.approx(np.array(R["shared"])[::step, ::step], abs=1e-8)
    assert len(found) < 2 * len(tips)


def test_a_tree_may_have_quotes_comments_support_values_and_underscores(tmp_path):
    text = "[&R] ((Homo_sapiens:1, 'Pan (x), y':1e0)0.95[&a=1,b]:2,\n Mus : 3, Rattus:0.5):7;"
    tips = ["Homo sapiens", "Pan (x), y", "Mus"]
    found = relationship(related_model(tmp_path, text, tips)).loc[tips, tips]
    assert found.to_numpy() == pytest.approx(np.array([[3, 2, 0], [2, 3, 0], [0, 0, 3]]))


def inbred_pedigree(size=60):
    """With overlapping generations, selfing and unknown parents; and its matrix by the tabular method."""
    rng, matrix = np.random.default_rng(5), np.zeros((size + 1, size + 1))
    parents = np.zeros((size + 1, 2), dtype=int)
    for k in range(1, size + 1):
        parents[k] = rng.integers(max(1, k - 12), k, 2) * (rng.random(2) > 0.1) if k > 6 else 0
        matrix[k, :k] = matrix[:k, k] = matrix[parents[k], :k].mean(axis=0)
        matrix[k, k] = 1 + matrix[tuple(parents[k])] / 2
    return pd.DataFrame({"id": range(size + 1), "sire": parents[:, 0], "dam": parents[:, 1]})[1:], matrix


PEDIGREE, TABULAR = inbred_pedigree()


@pytest.mark.parametrize(
    "text",
    [
        PEDIGREE.to_csv(index=False),
        PEDIGREE.iloc[::-1].replace(0, np.nan).to_csv(index=False),
        PEDIGREE[6:].to_csv(index=False, header=False, sep=" "),
        PEDIGREE.replace(0, "NA").assign(sex="F")[["dam", "sex", "id", "sire"]].to_csv(),
        "Herd book\n\n" + PEDIGREE.replace(0, "#N/A").to_csv(index=False),
    ],
    ids=["plain", "backwards, with 12.0", "no founders or header", "other columns", "from Excel"],
)
def test_a_pedigree_gives_the_tabular_relationship_matrix(tmp_path, text):
    found = relationship(related_model(tmp_path, text, range(30, 58)))
    ids = found.index.astype(float).astype(int)
    assert found.to_numpy() == pytest.approx(TABULAR[np.ix_(ids, ids)], abs=1e-9)
    assert np.diag(found).max() > 1.3 and ids.min() < 7 and ids.max() == 57


def test_an_id_that_starts_with_a_hash_is_no_comment(tmp_path):
    model = related_model(tmp_path, "# born in 2020\nid,sire,dam\n#1,a,0\nb,#1,0\na,0,0\n", "ab")
    assert relationship(model).loc["a", "b"] == pytest.approx(0.25)


def test_an_ancestor_can_be_predicted_and_a_stranger_cannot(tmp_path):
    model = related_model(tmp_path, "id,sire,dam\nb,x,y\na,x,b\n", "ab")
    state = State(values_of(model), np.array([[1.0, 2, 3, 4]]))
    assert model.encode(pd.DataFrame({"g": ["y", "a"]})).linear(state)["mu"].tolist() == [[4, 1]]
    with pytest.raises(InputError, match="no known covariance"):
        model.encode(pd.DataFrame({"g": ["y", "q"]})).linear(state)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("((a,b),c);", "has no length"),
        ("((a:1,b:-1):1,c:1);", "has the length -1"),
        ("((a:0,b:0):1,c:1);", "between b and a"),
        ("((a:1,b:1):1,c:1;", "do not match"),
        ("(a:1,b:1):1,c:1);", "do not match"),
        ("((a:1,b:1):1,a:1);", "named a"),
        ("(a:1,c:1);", "not in the tree: b"),
        ("(a:1,b:1);\n(a:1,b:2);", "more than one tree"),
        ("id,sire,dam\na,b,0\nb,a,0\n", "its own ancestor"),
        ("id,sire,dam\na,0,0\nb,0,0\nb,a,0\n", "two rows"),
        ("id,sire,dam\na,0,0\nb,A,0\n", "'A' has no row, but 'a' has"),
        ("id,sire,dam\na,0,0\nb,#REF!,0\n", "error #REF!"),
        ("id,dam,sex\na,0,F\nb,a,F\n", "named as a parent's"),
        (',a,b\na,"1,200",0.5\nb,0.5,"1,300"\n', "holds '1,200'"),
        ("id,sire,dam\na,0,0\n", "not in the pedigree: b"),
        ("p,q\na,b\nb,c\nc,d\n", "no covariance matrix, pedigree or Newick tree"),
    ],
)
def test_a_doubtful_tree_or_pedigree_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        related_model(tmp_path, text, "ab")


@pytest.fixture(scope="module")
def mapped():
    """Draws from the prior of the gallery's disease map, with a factor of the districts."""
    table = pd.read_csv(SAMPLE_DATA / "districts.csv").assign(urban=["no"] * 30 + ["yes"] * 50)
    term = f'car("{SAMPLE_DATA}/district_neighbours.csv", gr = district, type = "bym2")'
    priors = dict.fromkeys(("b", "Intercept", "sdcar"), "normal(0, 0.5)")
    return bglm.fit(
        data=table, formula=f"cases ~ urban + {term}", family="poisson", priors=priors, prior=True
    )


def test_an_areas_ratio_is_that_of_both_halves_of_its_effect(mapped):
    draws = mapped.draws()
    whole = draws["rcar_spatial[D07]"] + draws["rcar_independent[D07]"]
    row = mapped.summary().tables["areas"].set_index("area").loc["D07"]
    assert row.ratio_kind == "rate ratio" and row.p_above == (whole > 0).mean()
    assert [row.ratio_ci_low, row.ratio_median] == pytest.approx(
        np.exp(whole).quantile([0.025, 0.5]).tolist()
    )
    assert mapped.hypothesis("rcar[D07] > 0").table["mean"].iloc[0] == pytest.approx(whole.mean())


def test_a_contrast_of_a_factor_of_the_areas_holds_their_effects_fixed(mapped):
    found = mapped.effects(means="urban", contrast="reference", scale="link").table
    assert found["sd"].iloc[-1] == pytest.approx(mapped.draws()["b_urbanyes"].std(), rel=1e-3)

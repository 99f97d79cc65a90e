import pytest

from bglm_cli.errors import InputError
from bglm_cli.store.folder import merge_flags
from bglm_cli.store.results import ResultWriter, set_aside


def write_result(folder, name, text):
    return ResultWriter(folder).write(name, text)


def test_a_result_replaces_its_own_earlier_version(tmp_path):
    write_result(tmp_path, "plots/a.txt", "one")
    assert write_result(tmp_path, "plots/a.txt", "two").read_text() == "two"


@pytest.mark.parametrize("was_ours", [False, True])
def test_a_users_file_or_edit_is_never_overwritten(tmp_path, was_ours):
    if was_ours:
        write_result(tmp_path, "report.md", "generated")
    (tmp_path / "report.md").write_text("my words")
    with pytest.raises(InputError, match="report.md' is in the way"):
        write_result(tmp_path, "report.md", "generated again")
    assert (tmp_path / "report.md").read_text() == "my words"


def test_a_link_to_a_users_file_is_not_written_through(tmp_path):
    (tmp_path / "thesis.tex").write_text("chapter one")
    (tmp_path / "summary.csv").symlink_to("thesis.tex")
    with pytest.raises(InputError):
        write_result(tmp_path, "summary.csv", "a,b")
    assert (tmp_path / "thesis.tex").read_text() == "chapter one"


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(tmp_path):
    write_result(tmp_path, "summary.csv", "whole")
    with pytest.raises(KeyboardInterrupt), ResultWriter(tmp_path).file("summary.csv") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert (tmp_path / "summary.csv").read_text() == "whole"
    assert not list(tmp_path.rglob(".draft*"))


def test_retiring_moves_only_what_bglm_wrote(tmp_path):
    for name in ("ours.csv", "edited.csv"):
        write_result(tmp_path, name, "generated")
    for name in ("edited.csv", "notes.txt"):
        (tmp_path / name).write_text("mine")
    set_aside(tmp_path, lambda receipt: True, print)
    assert {path.name for path in tmp_path.glob("*.*")} == {".bglm", "edited.csv", "notes.txt"}
    assert (tmp_path / ".bglm/earlier/1/ours.csv").read_text() == "generated"


def test_a_saved_flag_holds_until_a_new_flag_or_an_edit_of_the_spec():
    saved = merge_flags({"draws": 500, "seed": 7}, {}, {"draws": 1000, "seed": 1})
    assert merge_flags({}, saved, {"draws": 1000, "seed": 1}) == saved
    assert merge_flags({"seed": 8}, saved, {"draws": 2000, "seed": 1}) == {"seed": {"value": 8, "spec": 1}}

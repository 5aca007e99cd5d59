import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milpe import MilpeError
from milpe.data.manifest import read_manifest
from milpe.data.splits import assign_splits
from planted import write_table

CLEAN = "path,patient,split,label\nim/é.png,1,train,1\nim/b.png,2,val,0\nim/c.png,3,test,1\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "im").mkdir()
    for name in "ébcdef":
        (tmp_path / f"im/{name}.png").touch()

    def read_text(text, labels=("label",), encoding="utf-8"):
        (tmp_path / "m.csv").write_text(text, encoding)
        return read_manifest(tmp_path / "m.csv", labels)

    return read_text


def content(manifest):
    return manifest.task, manifest.names, manifest.patients, manifest.splits, manifest.targets.tolist()


def one_column(cells):
    return "path,label\n" + "".join(f"im/{name}.png,{cell}\n" for name, cell in zip("ébcdef", cells, strict=False))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "Export of the study, 2026\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace("path,patient,split,label", "PATH,Patient ID,Split,Label").replace("val", "Validation"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",no\n"),
        CLEAN.replace(",1", ",1.0").replace(",0", ",0.00"),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(read, text):
    assert content(read(text)) == content(read(CLEAN))


def test_xlsx_gives_the_clean_result(read, tmp_path):
    workbook = pytest.importorskip("openpyxl").Workbook()
    sheet = workbook.create_sheet()
    for row in [["A title"], [], *(line.split(",") for line in CLEAN.splitlines())]:
        sheet.append([float(cell) if cell.isdigit() else cell for cell in row])
    workbook.save(tmp_path / "m.xlsx")
    assert content(read_manifest(tmp_path / "m.xlsx", ["label"])) == content(read(CLEAN))


def test_the_task_follows_from_the_cells(read):
    assert read(one_column([0, 1, -1, ""])).targets.tolist() == [[0], [1]]
    assert read(one_column([10, 2, 0, 2, 10, 0])).task.outputs == ["0", "2", "10"]
    named = read(one_column(["Dog", "cat", "dog ", "Dog", "CAT", "cat"]))
    assert (named.task.kind, named.task.outputs) == ("multiclass", ["cat", "Dog"])
    assert named.targets.argmax(1).tolist() == [1, 0, 1, 1, 0, 0]
    several = read("path,a,b\nim/b.png,1,-1\nim/c.png,,0\n", ["a", "b"])
    np.testing.assert_array_equal(several.targets, [[1, np.nan], [np.nan, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no 'path' column"),
        ("path,label\n", "no rows"),
        (CLEAN.replace("label", "finding"), "no 'label' column .*finding.*--label"),
        (CLEAN.replace("split", "Label"), "2 columns named 'label'"),
        (CLEAN.replace(",3,", ",01,"), "rows 2 and 4: one patient is in two splits"),
        (CLEAN.replace(",3,", ",,"), "row 4: the patient is empty"),
        (CLEAN.replace("test", "tset"), "row 4: the split is 'tset'"),
        (CLEAN.replace("c.png", "../im/b.png"), "row 4: .* same file as in row 3"),
        (CLEAN.replace("val,0", "val,0,5"), "row 3 has more cells"),
        (one_column([0, 1, "l", "O"]), "row 4: label is 'l'"),
        (one_column([0, 1, 0, 1, 11]), "row 6: label is '11'"),
        (CLEAN.replace("b.png", "x.png").replace("c.png", "y.png"), "(?s)2 problems.*row 3.*x.png.*row 4.*y.png"),
    ],
)
def test_a_fault_is_named_with_its_row(read, text, message):
    with pytest.raises(MilpeError, match=rf"(?s)m\.csv.*{message.removeprefix('(?s)')}"):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(MilpeError, match="not UTF-8"):
        read(CLEAN, encoding="cp1252")


def test_a_missing_validation_split_comes_out_of_train(tmp_path):
    rows = [[f"{index}.png", "test" if index < 10 else "train", index % 2] for index in range(60)]
    for name, *_ in rows:
        (tmp_path / name).touch()
    data = read_manifest(write_table(tmp_path / "m.csv", [["path", "split", "label"], *rows]), ["label"]).with_splits()
    assert data.rows_in("test").tolist() == list(range(10))
    assert not data.one_class_problems("val")


@given(st.integers(0, 10**6))
@settings(derandomize=True, deadline=None, max_examples=25)
def test_splits_keep_patients_whole_spread_rare_labels_and_ignore_row_order(seed):
    random = np.random.default_rng(seed)
    patients = random.integers(150, size=400).astype(str)
    targets = np.isin(patients, np.unique(patients)[:4]).astype(np.float32)[:, None]
    splits = np.array(assign_splits(patients.tolist(), targets))
    assert len(set(zip(patients, splits, strict=True))) == len(set(patients))
    assert set(splits[targets[:, 0] == 1]) == {"train", "val", "test"}
    assert np.mean(splits == "train") == pytest.approx(0.7, abs=0.05)
    assert assign_splits(patients[::-1].tolist(), targets[::-1]) == splits[::-1].tolist()

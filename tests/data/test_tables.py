import csv
import json
from dataclasses import replace

import labelled
import pytest

from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.splits import make_split
from reid_zoo.data.table import read_rows, write_table
from reid_zoo.errors import ReidError


@pytest.fixture
def site(tmp_path):
    return open_dataset(labelled.site(tmp_path / "site"))


def table(site, row="site/{0.name},{0.person},{0.camera}", header="path,person,camera"):
    return "\n".join([header, *map(row.format, site.train)]) + "\n"


def open_text(folder, text, encoding="utf-8"):
    (folder / "labels.csv").write_bytes(text.encode(encoding))
    return open_dataset(folder / "labels.csv")


MESS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "windows": lambda text: text.replace("\n", "\r\n").replace("/", "\\"),
    "other headings": lambda text: text.replace("path,person,camera", "File Name,Person_ID,CAM"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "title": lambda text: "Crops, March; by person\nsep=,\n\n" + text,
    "spaces": lambda text: text.replace(",", " , "),
    "no-break spaces": lambda text: text.replace(",Zoë Ng,", ",Zoë\u00a0Ng,", 1),
    "no header": lambda text: text.partition("\n")[2],
    "joined with itself": lambda text: text + text,
    "numbered cameras": lambda text: text.replace(",c1", ",1"),
    "cameras as floats": lambda text: text.replace(",c12\n", ",12.0\n"),
    "a title and no header": lambda text: "Crops of March\n" + text.partition("\n")[2],
    "a row of nobody": lambda text: text + "site/other.jpg,Unknown,c1\nsite/more.jpg,#REF!,c1\n",
    "a row without a person": lambda text: text + "site/other.jpg,,c1\n",
}


@pytest.mark.parametrize("mess", MESS)
def test_a_messy_table_equals_the_folder(tmp_path, site, mess):
    dataset = open_text(tmp_path, MESS[mess](table(site)))
    assert (dataset.name, dataset.train) == (site.name, site.train)


def test_columns_in_any_order_and_cameras_from_names(tmp_path, site):
    assert open_text(tmp_path, table(site, "9,{0.person},{0.source}", "id,person,image")).train == site.train


def test_a_folder_of_unlabelled_images_uses_its_table(tmp_path):
    labelled.write(tmp_path, {"images/a.jpg": 1, "images/b.jpg": 2})
    expected = open_text(tmp_path, "path,person,camera\nimages/a.jpg,1,lobby\nimages/b.jpg,2,\n")
    assert open_dataset(tmp_path).train == expected.train
    assert labelled.labels(expected.train) == [("1", "lobby"), ("2", None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no columns called path and person"),
        ("path,person\n", "no row"),
        ("path,person\nsite/ann/c1_1.jpg,1.23E+11\n", "line 2: .* lost its last digits"),
        ("path,person\nsite/gone.jpg,a\n", "line 2: there is no image 'site/gone.jpg'"),
        ("path,person\nsite/ann/c1_1.jpg,a\nsite/ann/c1_1.jpg,b\n", "line 3: .* other labels on line 2"),
        ("path,person,split\nsite/ann/c1_1.jpg,a,tset\n", "the split is 'tset'"),
        ("path,person,camera\nsite/ann/c1_1.jpg,Ng, Zoe,c1\n", "line 2: .* more cells than the header"),
        ("path,person\nsite/ann/c1_1.jpg,Zoë\n", "save it as CSV UTF-8"),
        ('path,person\nsite/ann/c1_1.jpg,"a\nsite/ann/c1_2.jpg,a\n', "line 3: .* quote"),
        ("path,person\n" + "x" * 200_000, "cannot be read as a CSV"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_table_names_the_cause(tmp_path, site, text, message):
    with pytest.raises(ReidError, match=message):
        open_text(tmp_path, text, "cp1252")


def test_cameras_can_be_read_without_people(tmp_path, site):
    (file := tmp_path / "cameras.csv").write_text(
        table(site, "{0.camera};site/{0.name}", "Cam;File"), "utf-8"
    )
    rows = read_rows(file, ("path", "camera"))
    assert {row.image: row.camera for row in rows} == {record.source: record.camera for record in site.train}
    file.write_text("site/ann/c1_1.jpg,lobby")
    with pytest.raises(ReidError, match="no columns called path and camera"):
        read_rows(file, ("path", "camera"))


def test_a_written_split_reads_back_and_holds_no_formula(tmp_path):
    people = ["=1+1", "@a", "'=b", "-x", 'say "a, b"', "007"]
    split = make_split(open_dataset(labelled.site(tmp_path / "site", people)))
    write_table(split, tmp_path / "site/split.csv")
    assert open_dataset(tmp_path / "site/split.csv") == split
    with (tmp_path / "site/split.csv").open(encoding="utf-8-sig") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell[0] in "=+-@"]
    with pytest.raises(ReidError, match="unpack it first"):
        write_table(replace(split, train=(replace(split.train[0], source=b""),)), tmp_path / "other.csv")
    assert not (tmp_path / "other.csv").exists()


@pytest.fixture
def listed(tmp_path):
    rows = [(f"my crops/{p}-{c}-{n}.jpg", p, c) for p in range(1, 9) for c in (0, 1) for n in (1, 2)]
    labelled.write(tmp_path, {name: person for name, person, _ in rows})
    return rows


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "{0} {1} {2}"),
        ("", "{0}   {2} {1} train"),
        ("", "{1},{0},{2}"),
        ("", "{0} {1:e} {2:e}"),
        ("", "cam{2}\t{1}.0\t{0}"),
        ("# path camid pid\n", "{0} {2} {1}"),
        ("name,pid,camid\n", "{0},{1},{2}"),
    ],
)
def test_list_files_in_any_column_order(tmp_path, listed, header, line):
    (tmp_path / "list.txt").write_text(header + "".join(line.format(*row) + "\n" for row in listed))
    found = labelled.labels(open_dataset(tmp_path / "list.txt").train)
    assert found == sorted((str(person), f"c{camera}") for _, person, camera in listed)


@pytest.mark.parametrize(("line", "count"), [("{0} {2} {1}", 12), ("{0} {1} {2} {1}", 32), ("{0} c{2}", 32)])
def test_columns_that_cannot_be_told_apart_need_a_header(tmp_path, listed, line, count):
    (tmp_path / "list.txt").write_text("".join(line.format(*row) + "\n" for row in listed[:count]))
    with pytest.raises(ReidError, match=r"which column .* name them in a first row"):
        open_dataset(tmp_path / "list.txt")


def test_torchreid_splits_from_another_machine(tmp_path, listed):
    rows = [(f"/elsewhere/viper/{name}", person, camera) for name, person, camera in listed]
    train = [(name, person - 4, camera) for name, person, camera in rows[16:]]
    split = {"train": train, "query": rows[:16:4], "gallery": rows[:16], "num_train_pids": 4}
    (tmp_path / "splits.json").write_text(json.dumps([split, split]))
    dataset = open_dataset(tmp_path / "splits.json")
    assert [len(records) for records in dataset.roles().values()] == [16, 4, 16]
    assert (dataset.train[0].person, dataset.query[0].person) == ("train-1", "test-1")
    (tmp_path / "splits.json").write_text('[{"train": [1, 2], "test": [3]}]')
    with pytest.raises(ReidError, match="not a split as torchreid writes it"):
        open_dataset(tmp_path / "splits.json")

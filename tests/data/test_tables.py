import csv
from dataclasses import replace

import labelled
import pytest

from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.splits import make_split
from reid_zoo.data.table import read_cameras, write_table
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
    assert read_cameras(file) == {record.source: record.camera for record in site.train}
    file.write_text("site/ann/c1_1.jpg,lobby")
    with pytest.raises(ReidError, match="no columns called path and camera"):
        read_cameras(file)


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

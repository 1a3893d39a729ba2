"""Label files, as people and their spreadsheets save them."""

import pytest

from mvmoco_jax import UserError
from tests.support import write_pictures
from tests.support.files import labels_by_name, load, names

KINDS = ["sound", "fêlé"]
EXPECTED = {f"my scans/{i:02}.png": KINDS[i % 2] for i in range(12)}


@pytest.fixture
def read(tmp_path):
    write_pictures(tmp_path / "set", ["my scans"], each=12)

    def read(row, header="", encoding="utf-8", rows=range(12), **options):
        values = ({"i": i, "y": KINDS[i % 2], "n": i % 2, "m": 1 - i % 2, "k": i % 3} for i in rows)
        text = header + "".join(row.format(**each, back=11 - each["i"]) for each in values)
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return load(tmp_path / "set", labels=str(tmp_path / "labels.csv"), **options)

    return read


@pytest.mark.parametrize(
    ("row", "header", "encoding"),
    [
        ("my scans/{i:02}.png,{y}\n", "file,label\n", "utf-8"),
        ("my scans/{i:02}.png,{y}\n", "", "utf-8"),
        (
            "my scans\\{i:02}.PNG;{y};;\r\n",
            "sep=;\r\nMy scans;;;\r\n\r\nDatei;Klasse;;\r\n",
            "cp1252",
        ),
        ('"{y}", "./{i:02}.png" \r', "", "utf-8-sig"),
        ("{i:02}\t{y}\r\n", "id\tstate\r\n", "utf-16"),
        ("{i:.18e} {y}\n", "", "utf-8"),
        ("{i}.0,{y}\n", "id,state\n", "utf-8"),
        ("my scans/{i:02}.png {y}\n", "", "utf-8"),
        ("{y}   my scans/{i:02}.png\n", "# label path\n", "utf-8"),
        ("C:\\Users\\me\\my scans\\{i:02}.png,{y}\n", "", "utf-8"),
        ("set/my scans/{i:02}.jpg,{y}\n", "lost.png,sound\n", "utf-8"),
        ("{back},{i},{y}\n", ",id,state\n", "utf-8"),
        ("{back},{i:02}.png,{y}\n", "", "utf-8"),
        ("{i:02}.png,{n},{y}\n", "file,class_id,class_name\n", "utf-8"),
        ("{i:02}.png,{k},{y},2020\n", "file,site,Label,year\n", "utf-8"),
        ("{i:02}.png,{m}.0,{n}.0\n", "file,sound,fêlé\n", "utf-8"),
    ],
)
def test_every_form_gives_the_same_labels(read, row, header, encoding):
    assert labels_by_name(read(row, header, encoding)) == EXPECTED


def test_images_without_a_label_train(read):
    dataset = read("{i:02}.png,{y}\n", "10.png,NA\nlost.png,sound\n", rows=range(10))
    assert labels_by_name(dataset) == EXPECTED | {f"my scans/{i}.png": None for i in (10, 11)}
    assert len(dataset.train.images) == 11
    assert "1 of its rows name no image here, such as lost.png." in dataset.notes


def test_a_column_of_splits_is_followed(read):
    dataset = read("{i:02}.png,{y},train\n", "0,sound,test\n1,fêlé,test\n", rows=range(2, 12))
    assert names(dataset.test) == ["my scans/00.png", "my scans/01.png"]
    assert labels_by_name(dataset) == EXPECTED


def test_two_readings_are_refused_with_both_and_either_can_be_named(read):
    table = "{i:02}.png,{y},{k}\n", "file,state,site\n"
    with pytest.raises(UserError, match=r"label_column=state or data\.label_column=site"):
        read(*table)
    assert labels_by_name(read(*table, label_column="State")) == EXPECTED
    assert read(*table, label_column="3").classes == ["0", "1", "2"]
    table = "{back},{i},{y}\n", "patient,scan,state\n"
    with pytest.raises(UserError, match=r"image_column=patient or data\.image_column=scan"):
        read(*table)
    assert labels_by_name(read(*table, image_column="scan")) == EXPECTED


@pytest.mark.parametrize(
    ("row", "header", "message"),
    [
        ("photo{i}.png,{y}\n", "", "No column .* names these images"),
        ("{i:02}.png\n", "", "no other column"),
        ("{i:02}.png,a text {i}\n", "file,caption\n", "no other column"),
        ("{i:02}.png,{y}\n", "01.png,sound\n", "01.png two labels, sound and fêlé"),
        ("", "PK\x03\x04", "workbook"),
        ("", "", "No column"),
    ],
)
def test_what_cannot_be_read_is_named(read, row, header, message):
    with pytest.raises(UserError, match=message):
        read(row, header)


def test_a_name_that_two_images_have_needs_its_path(tmp_path):
    write_pictures(tmp_path, ["train", "test"], each=12)
    rows = "".join(f"{i:02}.png,{i % 2}\n" for i in range(12))
    for name in ("labels.csv", "train.csv"):
        (tmp_path / name).write_text(rows)
    with pytest.raises(UserError, match=r"could be test/00\.png or train/00\.png"):
        load(tmp_path, labels=str(tmp_path / "labels.csv"))
    assert all(
        "train/" in n for n in labels_by_name(load(tmp_path, labels=f"{tmp_path}/train.csv"))
    )


def test_a_label_file_in_the_folder_is_pointed_out(tmp_path):
    write_pictures(tmp_path, ["."], each=12)
    (tmp_path / "answers.csv").write_text("".join(f"{i:02}.png,{i % 2}\n" for i in range(12)))
    (tmp_path / "README.txt").write_text("Some scans, in 2 classes.\n")
    (note, _) = load(tmp_path).notes
    assert note.startswith("answers.csv names these images")

from pathlib import Path

import pytest

from helpers import SHARED_DATA
from phylon import InputError
from tables import BODY, CLEAN, FRAME, HEADER, RNG, read, same, written


def test_each_kind_of_column_becomes_its_features_fitted_on_the_training_rows():
    data = read()
    assert data.schema.feature_names == [
        *("size", "town=ely", "town=rye", "town=saint ives", "sold", "sold: sin year"),
        *("sold: cos year", "garden", "rooms", "rooms: missing"),
    ]
    train = FRAME.drop([line - 2 for lines in data.dataset.split.values() for line in lines])
    assert data.schema.inputs[0].centre == pytest.approx(train["size"].mean())
    assert data.schema.inputs[2].centre == pytest.approx(train.sold.mean().timestamp() / 86400)
    assert data.splits["train"][0][:, -1].sum() == train.rooms.isna().sum()


@pytest.mark.parametrize(
    "content",
    [
        written(sep="\t"),
        written(sep="|"),
        written(sep=";", decimal=","),
        written(decimal=","),
        written(sep=" ", na_rep="?").replace(" ", "   "),
        written(na_rep="N/A", quoting=1, lineterminator="\r\n"),
        written(date_format="%d/%m/%Y"),
        written(date_format="%m/%d/%y"),
        written(date_format="%d.%m.%Y"),
        written(date_format="%b %d, %Y"),
        written(date_format="%d-%b-%Y"),
        written(FRAME.assign(size=FRAME["size"].map("${:,.2f}".format))),
        written(FRAME.assign(garden=FRAME.garden.map({True: "Yes", False: "no"}))),
        written(FRAME[::-1]),
        FRAME.to_csv(),
        "\ufeff" + CLEAN,
        CLEAN.upper(),
        CLEAN.replace("Ely", " ELY\u00a0", 3),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,,,,\n   \n", 9),
        "Houses, as sold\n\n" + CLEAN,
        "Houses,,,,,\n,,,,,\n" + CLEAN,
        CLEAN + HEADER + "\n",
        CLEAN + "12,Ely,2020-01-01,True,1,\n",
        BODY,
        HEADER + "\n" + BODY.replace("\n", ",\n"),
        written(sep=";", decimal=",").replace("\n", ";;,\n").replace(";;,", ",,,", 1),
        "sep=;\n" + written(sep=";"),
    ],
    ids=range(29),
)
def test_another_way_to_write_the_file_gives_the_same_data(content):
    assert same(read(content, target="last"), read())


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (CLEAN, {"target": ()}, "--target. The columns of table.csv are: size, town"),
        (BODY, {}, "no header, so its columns are 0 to 5"),
        (CLEAN, {"drop": "twon"}, "Did you mean 'town'"),
        (CLEAN + "1,2,3\n", {}, "line 62: expected 6 cells, found 3"),
        (HEADER.rsplit(",", 1)[0] + "\n" + BODY, {}, "line 1: expected 6 cells, found 5"),
        (CLEAN + "Total,,,,,9\n", {}, "line 62: this looks like a row of totals"),
        (CLEAN + "1,Ely,2020-02-31,True,1,1\n", {}, "row 62: expected a date"),
        (CLEAN.replace("town", "Size"), {}, "two columns are named 'size'"),
        (written(date_format="%m/01/%Y"), {}, "is the day or the month first"),
        ("size;price\n1,200;3\n950;4\n", {}, "decimal mark, or does it group thousands"),
        (CLEAN, {"target": "town", "task": "regression"}, "needs numbers"),
        (CLEAN, {"drop": "size,town,sold,garden,rooms"}, "no column is left"),
        (CLEAN, {"time_by": "rooms"}, "has no 'rooms'"),
        (written(FRAME.assign(price=1)), {}, "only one value"),
        (written(FRAME[:2]), {}, "too few"),
        (HEADER, {}, "found none"),
        (CLEAN + "lots,Ely,,,,9\n", {}, "row 62: expected a number in column 'size', found 'lots'"),
        ('price,note\n1,a\n2,"big\n3,b\n4,c\n', {}, "a quote that opens after line 2"),
        ("size;price\n150.250;3\n950;4\n", {}, "does it group thousands"),
        ("a;b;price\n" + "1.5;2,5;3.25\n" * 9, {}, "expected a number in column 'b'"),
        (written(FRAME.assign(price=[*FRAME.price[:40], *["<0.5"] * 20])), {}, "also text such as"),
        ("", {}, "found it empty"),
    ],
    ids=range(22),
)
def test_what_cannot_be_read_gets_its_cause(content, settings, message):
    with pytest.raises(InputError, match=message):
        read(content, **settings)


def test_settings_settle_what_is_ambiguous():
    firsts = FRAME.assign(sold=FRAME.sold.dt.to_period("M").dt.start_time)
    assert same(
        read(written(firsts, date_format="%m/%d/%Y"), date_order="mdy"), read(written(firsts))
    )
    assert "rooms=3" in read(categorical="rooms").schema.feature_names


def test_ids_constants_and_free_text_are_left_out_and_said_to_be():
    extra = {"CustomerId": RNG.permutation(60), "year": 2020, "note": [f"n {n}" for n in range(60)]}
    content = written(FRAME.assign(**extra, paid=RNG.permutation(60) * 7))
    left_out = "left out: CustomerId (ids), year (constant), note (ids or free text)"
    assert read(content).dataset.description.endswith(left_out)
    assert "CustomerId" in read(content, keep="customerid").schema.feature_names


@pytest.mark.parametrize(
    ("values", "classes"),
    [([0, 1, 2], (0, 1, 2)), ([2, 4], (2, 4)), ([3, 4, 5], ()), (["a", "B", "b", "B"], ("a", "B"))],
)
def test_the_task_is_judged_from_the_target(values, classes):
    assert read(written(FRAME.assign(price=values * (60 // len(values))))).schema.classes == classes


def test_labels_that_look_alike_or_missing_are_named_and_can_be_kept(caplog):
    content = written(FRAME.assign(price=["NA", "Aa", "aa", "01"] * 15))
    assert read(content).schema.classes == ("01", "Aa", "NA")
    assert "use --set missing=NA" in caplog.text
    assert read(content, missing="NA").schema.classes == ("01", "Aa")
    assert "Read 'NA' as a missing target" in caplog.text
    assert "differ only in case" in caplog.text
    assert read(content, categorical="price").schema.classes == ("01", "Aa", "NA", "aa")


@pytest.mark.parametrize(
    ("first", "row", "names"),
    [
        ("a,tags,price", "{n},x;t{m},{n}", ("a", "tags", "price")),
        ("country,2019,2020", "c{n},{m},{n}", ("country", "2019", "2020")),
        ("1.5,,,,2", "{n},{m},{m},1,{n}", ("0", "1", "2", "3", "4")),
    ],
)
def test_the_first_row_is_not_taken_for_a_title(first, row, names):
    data = read(
        "\n".join([first, *(row.format(n=3 * n, m=n % 2) for n in range(30))]), target="last"
    )
    assert data.schema.names == names
    assert sum(len(x) for x, _ in data.splits.values()) == 30 + (not data.schema.has_header)


def test_a_later_file_in_another_style_is_read_with_a_warning_and_keeps_its_line_numbers(caplog):
    schema = read(written(date_format="%d/%m/%Y")).schema
    Path("new.csv").write_text("size;town;sold;garden;rooms\n\n1,5;Ely;01/13/70;no;1\n")
    parsed = schema.read("new.csv", labelled=False)
    assert parsed.loc[3, ["size", "sold"]].tolist() == [1.5, 12]
    assert "with a decimal comma" in caplog.text
    assert "as mdy, not as dmy" in caplog.text


def test_limits(monkeypatch):
    with pytest.raises(InputError, match="found 2,001 columns"):
        read(",".join("a" * 2001) + "\n")
    monkeypatch.setattr("phylon_trainers.data.tables.limits.MAX_ROWS", 50)
    with pytest.raises(InputError, match="too large"):
        read()


@pytest.mark.parametrize(
    ("name", "target", "rows", "used", "classes"),
    [
        ("abalone.data", "last", 4177, 8, ()),
        ("balance-scale.data", "0", 625, 4, ("B", "L", "R")),
        ("iris.data", "-1", 150, 4, ("Iris-setosa", "Iris-versicolor", "Iris-virginica")),
        ("concrete.csv", "strength", 1030, 8, ()),
        ("airfoil_self_noise.dat", "TARGET", 1503, 5, ()),
        ("winequality-red.csv", "quality", 1599, 11, ()),
        ("ENB2012_data.csv", "y1,y2", 768, 8, ()),
        ("bank.csv", "y", 4521, 16, ("no", "yes")),
        ("breast-cancer-wisconsin.data", "last", 699, 9, (2, 4)),
        ("auto-mpg.data", "first", 398, 7, ()),
        ("titanic.csv", "Survived", 891, 7, (0, 1)),
        ("penguins.csv", "species", 344, 7, ("Adelie", "Chinstrap", "Gentoo")),
        ("penguins_raw.csv", "Sex", 333, 13, ("FEMALE", "MALE")),
    ],
)
def test_public_tables_as_people_have_them(name, target, rows, used, classes):
    if not (path := SHARED_DATA / "tables" / name).exists():
        pytest.skip("the shared tables are not beside the checkout")
    data = read(None, path, target=target)
    assert sum(len(features) for features, _ in data.splits.values()) == rows
    assert (len(data.schema.inputs), data.schema.classes) == (used, classes)

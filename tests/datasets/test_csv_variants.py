"""A CSV file as people, Windows and spreadsheets save it gives the same rows, or a message."""

import re
from pathlib import Path

import pytest
from dataset_files import refusal
from hypothesis import given
from hypothesis import strategies as st
from peer_files import told

from runner.data import load

CLEAN = """episode,obs_0,obs_1,action,reward,terminated
Zoë,0.5,1234.25,1,1000,false
Zoë,-0.125,2.125,0,-2,true
Zoé,0.75,13.5,1,3,false
Zoé,1.25,14,0,4,false
"""
ROWS = [
    ([0.5, 1234.25], 1, 1000, False, False, [-0.125, 2.125]),
    ([-0.125, 2.125], 0, -2, True, False, [-0.125, 2.125]),
    ([0.75, 13.5], 1, 3, False, True, [1.25, 14]),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)
SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN.replace("true", "WAHR").replace("false", "FALSCH"),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"').replace("1000", '"1,000"'),
    "thousands points": GERMAN.replace("1234", "1.234").replace("1000", "1.000"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234").replace("1000", "1\u00a0000"),
    "sep line": "sep=;\n" + GERMAN,
    "title rows": "Log of the cart, the pole, and more\nExported;2031\n,,,,,\n" + CLEAN,
    "group names": "Id,State,,Step,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,,,\n"),
    "padded": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper().replace("OBS_", "Obs "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "last separator": CLEAN.replace("\n", ",\n"),
    "last separator of the data": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "no last line end": CLEAN.strip(),
    "NumPy's header": "# " + CLEAN,
    "whole numbers with a point": CLEAN.replace(",1,", ",1.0,").replace(",0,", ",0.0,"),
    "exponents and minus signs": CLEAN.replace("1000", "1.00E+03").replace("-", "\u2212"),
    "a note over two lines": HEADER + ",note\n" + BODY.replace("\n", ',"a, ""b""\nc"\n'),
    "lists": re.sub(r",(-?\d\.\d+),([\d.]+)", r',"[\1, \2]"', CLEAN).replace("obs_0,obs_1", "obs"),
}


def written(text, encoding="utf-8", newline="\n"):
    Path("log.csv").write_text(text, encoding, newline=newline)
    return "log.csv"


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_gives_the_clean_file_s_rows(variant):
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]:
        assert told(load(written(SAME[variant], encoding, newline))) == ROWS


def test_labels_in_a_windows_encoding_stay_distinct():
    assert told(load(written(GERMAN.replace("true", "false"), "cp1252"))) == [
        (*ROWS[0][:4], True, ROWS[0][5]),
        ROWS[2],
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("13.5", "#DIV/0!", "obs_1 has '#DIV/0!' in line 7, which is not a number"),
        ("13.5", "13.5%", "obs_1 has '13.5%' in line 7"),
        ("13.5", "(13.5)", r"obs_1 has '\(13.5\)' in line 7"),
        ("13.5", "n/a", "obs_1 has no number in line 7"),
        ("13.5", "-inf", "obs_1 has inf in line 7"),
        ("13.5", "1e40", r"has 1e\+40 in line 7"),
        ("13.5", '"13,5"', "obs_1 has '13,5' in line .*another decimal mark|'1234.25' in line 4"),
        ("13.5", "13,5", "line 7 has 7 cells, and the header in line 3 has 6"),
        (",3,false", "", "line 7 has 4 cells"),
        ("3,false", "3,2", "terminated has 2.0 in line 7, which is not 0 or 1"),
        ("Zoé,1.25", ",1.25", "episode has '' in line 8"),
        ("Zoé,1.25", "1.23457E+15,1.25", "in line 8, which a spreadsheet has rounded"),
        ("obs_1", "obs_0", "several columns named obs_0"),
        ("Title", "a,b,c\n1,2,3", "line 2 has numbers, and comes before the column names"),
    ],
)
def test_a_cell_that_cannot_be_read_is_named_with_its_line(old, new, message):
    text = "Title\n\n" + CLEAN.replace("true\n", "true\n\n")
    refusal(written(text.replace(old, new)), message)


@pytest.mark.parametrize("cell", ["1.250", "1,250"])
def test_a_mark_that_could_be_either_is_not_guessed(cell):
    text = f"obs;action;reward;done\n1;0;2;0\n2;1;{cell};1\n"
    refusal(written(text), f"reward has '{cell}' in line 3, whose mark may be a decimal one")
    for cure, value in [(cell + "0", 1.25), ("1250", 1250)]:
        assert load(written(text.replace(cell, cure))).rows["reward"][-1] == value


@given(
    st.lists(st.integers(-(10**7), 10**7), min_size=2, max_size=6),
    st.integers(0, 4),
    st.sampled_from([".", ".,", ",", ",.", ", ", ".'"]),
    st.sampled_from(",;\t"),
)
def test_numbers_in_any_locale_are_read_rightly(wholes, decimals, marks, separator):
    values = [round(whole / 1000, decimals) for whole in wholes]
    local = str.maketrans({".": marks[0], ",": marks[1:]})
    cells = [f"{value:,.{decimals}f}".translate(local) for value in values]
    rows = [separator.join([f'"0{marks[0]}5"', "0", f'"{cell}"', "1"]) for cell in cells]
    text = "\n".join([separator.join(["obs", "action", "reward", "terminated"]), *rows])
    assert load(written(text)).rows["reward"].tolist() == pytest.approx(values, rel=1e-6)

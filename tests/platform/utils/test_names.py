"""Names in any script, however their accents are encoded."""

import pytest

import phylon
from phylon.utils.names import module_name, stem_of
from sweep_files import toy_sweep

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"
QUICK = {"population": 4, "generations": 1, "final_epochs": 0, "mlflow": False}


def test_an_accent_gives_one_name_however_it_is_encoded():
    run = phylon.evolve("toy", name=DECOMPOSED, **QUICK)
    assert run.name == phylon.Workspace().run(DECOMPOSED).name == COMPOSED
    with pytest.raises(phylon.InputError, match="already a run"):
        phylon.evolve("toy", name=COMPOSED, **QUICK)


def test_a_sweep_continues_under_either_encoding():
    for name in (DECOMPOSED, COMPOSED):
        phylon.sweep(toy_sweep({"elitism": [0.5]}, name=name))
    assert phylon.Workspace().sweep(DECOMPOSED).name == COMPOSED
    assert [run["name"] for run in phylon.Workspace().runs()] == [f"{COMPOSED}-t0-s0"]


def test_vowel_marks_are_letters():
    assert phylon.evolve("toy", name="चित्र", **QUICK).name == "चित्र"


@pytest.mark.parametrize(
    ("text", "stem"),
    [(f"{DECOMPOSED} (2)", f"{COMPOSED}-2"), ("चित्र 1", "चित्र-1"), ("$%", "run")],
)
def test_a_stem_keeps_whole_words(text, stem):
    assert stem_of(text) == stem


@pytest.mark.parametrize(
    ("text", "name"),
    [("photos-1", "photos_1"), ("2024 q1", "model_2024_q1"), ("class", "model_class")],
)
def test_a_modules_name_can_be_imported(text, name):
    assert module_name(text) == name

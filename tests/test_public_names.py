"""What programs may import, and what importing it loads."""

import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import squadsense
from squadsense.client import Client
from squadsense.events import read_events
from squadsense_models.formations import FormationModel
from squadsense_models.styles import StyleModel
from squadsense_models.tactics import TacticModel

PAGE = (Path(__file__).parents[1] / "docs/python.md").read_text()
PUBLIC = {
    module: re.findall(r"`(\w+)`", names)
    for module, names in re.findall(r"^\| `(squadsense[\w.]*)` \| (.*?) \|", PAGE, re.MULTILINE)
}
MODELS = {f"squadsense_models.{name}" for name in ("formations", "styles", "tactics")}
HEAVY = {"duckdb", "pyarrow", "pandas", "sklearn", "torch", "scipy.linalg", "scipy.special"}  # numba imports bare scipy


def modules_after(statement):
    code = f"{statement}; import sys; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


def test_the_public_names_are_just_those_that_the_docs_list():
    assert len(PUBLIC) == 9
    for module, names in PUBLIC.items():
        assert set(import_module(module).__all__) == set(names)


@pytest.mark.parametrize("module", PUBLIC)
def test_each_public_class_and_function_has_a_docstring_with_an_example(module):
    named = {name: getattr(import_module(module), name) for name in PUBLIC[module]}
    assert [name for name, thing in named.items() if callable(thing) and ">>>" not in (thing.__doc__ or "")] == []


def test_the_root_has_the_models_the_reader_and_the_client():
    for exported in (FormationModel, TacticModel, StyleModel, read_events, Client):
        assert getattr(squadsense, exported.__name__) is exported
        assert exported.__name__ in dir(squadsense)
    assert not hasattr(squadsense, "FormationsModel")


def test_importing_the_root_loads_nothing_else():
    assert not modules_after("import squadsense") & {"numpy", "httpx", "squadsense_models"}


def test_the_reader_needs_no_model_and_no_compiler():
    assert not modules_after("from squadsense import read_events") & {*MODELS, *HEAVY, "numba", "scipy"}


@pytest.mark.parametrize("model", [FormationModel, TacticModel, StyleModel])
def test_a_model_loads_no_other_model_and_no_library_for_tables(model):
    others = {name for name in MODELS if not model.__module__.startswith(name)}
    assert not modules_after(f"from squadsense import {model.__name__}") & (others | HEAVY)

"""The docstrings of the exported names, their examples, and the page that is made from them."""

import ast
import doctest
import inspect
import runpy
import shutil
from pathlib import Path

import pytest

import kiteray
from kiteray.models.catalogue.zoos import ZOOS

DOCS = Path(__file__).parents[2] / "docs"
MAKER = runpy.run_path(DOCS / "make_api.py")
sections, entries, members = MAKER["sections"], MAKER["entries"], MAKER["members"]
CLASSES = [name for name in kiteray.__all__ if name[0].isupper()]
FUNCTIONS = [name for name in kiteray.__all__ if name not in CLASSES]


def examples_of(name):
    return doctest.DocTestParser().get_doctest(
        inspect.getdoc(getattr(kiteray, name)), {"kiteray": kiteray}, name, "", 0
    )


def assert_arguments_are_typed_and_described(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    described = [name for names, _ in entries(sections(function).get("Args", "")) for name in names]
    assert sorted(described) == sorted(each.name for each in parameters)
    assert all(each.annotation is not each.empty and each.kind is not each.VAR_KEYWORD for each in parameters)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_describes_its_arguments_result_and_errors(name):
    found = sections(getattr(kiteray, name))
    assert_arguments_are_typed_and_described(getattr(kiteray, name))
    assert found[""] and found.keys() & {"Returns", "Yields"} and f"kiteray.{name}(" in found["Example"]
    assert "Raises" in found or "Args" not in found


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_describes_itself_its_fields_and_its_methods(name):
    kind = getattr(kiteray, name)
    described = {name for names, _ in entries(sections(kind).get("Attributes", "")) for name in names}
    assert kind.__doc__ and described >= set(getattr(kind, "model_fields", ()))
    for member in members(kind).values():
        assert member.__doc__
        if inspect.isfunction(member):
            assert_arguments_are_typed_and_described(member)


@pytest.fixture(scope="module")
def prepared(engine, shapes, tiny_cnn, tiny_vit, tmp_path_factory):
    """A folder with what the examples assume. They share its home, so that features are computed once."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(shapes, folder / "data")
    shutil.copy(shapes / "circle/circle0.png", folder / "image.jpg")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("KITERAY_HOME", str(folder / "home"))
        patch.setitem(ZOOS, "default", (tiny_cnn, tiny_vit))
        patch.setattr("kiteray.pipeline.flow.LARGER_DEFAULTS", ())
        kiteray.verify(
            kiteray.rank("./data", scores="probe", resolution=64), method="linear", save="winner.safetensors"
        )
        yield folder


@pytest.mark.parametrize("name", [*FUNCTIONS, "Observer"])
def test_the_example_runs(name, prepared, monkeypatch):
    monkeypatch.setenv("KITERAY_HOME", str(prepared / "home"))
    test, report = examples_of(name), []
    assert test.examples
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, out=report.append).failed, "".join(report)


def test_only_a_clusters_examples_are_skipped_and_those_fit_the_signatures():
    skipped = {
        name: [each for each in examples_of(name).examples if each.options.get(doctest.SKIP)] for name in FUNCTIONS
    }
    assert [name for name in skipped if skipped[name]] == ["submit"]
    for example in skipped["submit"]:
        [call] = [node for node in ast.walk(ast.parse(example.source)) if isinstance(node, ast.Call)]
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        assert inspect.signature(getattr(kiteray, call.func.attr)).bind(*call.args, **keywords).arguments


def test_the_page_is_current():
    assert MAKER["page"]() + "\n" == (DOCS / "api.md").read_text(encoding="utf-8"), "run `make docs`"

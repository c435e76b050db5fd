"""How public functions take their settings, and where they report without an observer."""

import inspect
import logging
import shutil
import subprocess
import sys

import pytest

import kiteray
from kiteray.api.models import ListSettings
from kiteray.research.embed import EmbedSettings
from kiteray.research.thresholds import ThresholdSettings
from kiteray.settings import RankSettings, SampleSettings, SelectSettings, TargetSettings, VerifySettings

SETTINGS = {
    "rank": (RankSettings, "target models track"),
    "select": (SelectSettings, "target models save teacher unlabelled track"),
    "submit": (SelectSettings, "target models select"),
    "verify": (VerifySettings, "run target models save"),
    "inspect": (TargetSettings, "target"),
    "list_models": (ListSettings, "models"),
    "layers": (SampleSettings, "target model plot"),
    "embed": (EmbedSettings, "target model output like"),
    "fit_thresholds": (ThresholdSettings, "targets model table save"),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_functions_parameters_are_its_settings(name):
    settings, own = SETTINGS[name]
    parameters = inspect.signature(getattr(kiteray, name)).parameters
    assert set(parameters) == {*settings.model_fields, *own.split(), "observer"}
    assert all(parameters[field].kind is inspect.Parameter.KEYWORD_ONLY for field in settings.model_fields)
    defaults = {field: parameters[field].default for field in settings.model_fields}
    exceptions = {"dims": RankSettings().dims} if issubclass(settings, RankSettings) else {}
    if name == "submit":
        exceptions["address"] = inspect.Parameter.empty
    assert defaults == dict.fromkeys(defaults) | exceptions


@pytest.mark.parametrize("name", SETTINGS)
def test_a_misspelt_keyword_gets_a_suggestion(name):
    with pytest.raises(kiteray.InputError, match="unknown setting 'obsrever'; did you mean observer"):
        getattr(kiteray, name)(obsrever=None)


class Prepared(Exception):
    pass


@pytest.mark.parametrize(("name", "required"), [("rank", {}), ("submit", {"address": "http://127.0.0.1:8265"})])
@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, {"dims": 32, "thumbnails": True, "sort_by": "overall", "twin": "shared", "address": None}),
        ({"dims": None, "seed": None}, {"dims": "full", "seed": 0}),
        ({"preset": "paper"}, {"squash": True, "seeds": 3, "twin": "own", "sort_by": "kite"}),
        ({"preset": "paper", "squash": False, "seeds": 1}, {"squash": False, "seeds": 1, "resolution": 224}),
        ({"scores": "ta"}, {"sort_by": "ta"}),
    ],
)
def test_only_what_is_given_overrides_defaults_and_presets(name, required, keywords, expected, monkeypatch):
    def open_inputs(target, models, settings):
        raise Prepared(settings.model_dump(include=set(expected)))

    monkeypatch.setattr("kiteray.pipeline.flow.open_inputs", open_inputs)
    monkeypatch.setattr("kiteray.api.submit.open_inputs", open_inputs)
    with pytest.raises(Prepared) as raised:
        getattr(kiteray, name)("data", **required, **keywords)
    assert raised.value.args == (expected,)


@pytest.fixture
def damaged(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    (data / "square/empty.jpg").touch()
    return data


def test_without_an_observer_the_plan_and_warnings_are_logged(damaged, monkeypatch, caplog):
    monkeypatch.setattr("kiteray.pipeline.flow.execute", lambda request, observer: None)
    with caplog.at_level(logging.INFO, "kiteray"):
        kiteray.rank(damaged, observer=kiteray.Observer())
        assert not caplog.records
        kiteray.rank(damaged)
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING", "INFO"]
    assert "3 classes" in caplog.messages[0] and "empty.jpg" in caplog.messages[1]


def test_a_script_that_sets_up_no_logging_sees_the_warnings_alone(damaged):
    script = f"import kiteray; kiteray.submit({str(damaged)!r}, address='not a URL')"
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert errors.startswith("Warning") and "empty.jpg" in errors and "3 classes" not in errors

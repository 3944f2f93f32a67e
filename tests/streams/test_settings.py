import pytest

from squadsense.errors import UserError
from squadsense.settings import load_settings


def test_flags_win_over_variables_and_variables_over_the_file(tmp_path, monkeypatch):
    config = tmp_path / "squadsense.toml"
    config.write_text('prefix = "file"\nport = 1\nidle_s = 90\n[limits]\nroles = 5\nnesting = 6\n')
    for name, value in {"PREFIX": "variable", "PORT": "2", "LIMITS__ROLES": "7", "CONFIG": str(config)}.items():
        monkeypatch.setenv(f"SQUADSENSE_{name}", value)

    settings = load_settings(prefix="flag", port=None)
    assert (settings.prefix, settings.port, settings.idle_s) == ("flag", 2, 90)
    assert (settings.limits.roles, settings.limits.nesting) == (7, 6)
    assert settings.given("port")
    assert not settings.given("kafka")


def test_keys_are_a_list_in_a_variable_and_are_never_shown(monkeypatch):
    monkeypatch.setenv("SQUADSENSE_KEYS__READ", "1234567890123456, second-key-second-key")
    settings = load_settings(redis="redis://:hunter2@localhost")
    assert [key.get_secret_value() for key in settings.keys.read] == ["1234567890123456", "second-key-second-key"]
    assert "second-key" not in repr(settings)
    assert "hunter2" not in repr(settings)


def test_names_may_have_capitals_and_paths_may_begin_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    rule = "[rules.Mine]\nkind = 'Tactic'\nlabels = ['Ambush']"
    (tmp_path / "s.toml").write_text(f"profile = 'Unreal'\ntactics = 'ON'\narchive = '~/x'\n{rule}")
    settings = load_settings("~/s.toml")
    assert (settings.profile, settings.tactics, settings.archive) == ("unreal", "on", str(tmp_path / "x"))
    assert settings.rules["Mine"].labels == {"ambush"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_notepad_is_read(tmp_path, encoding):
    (tmp_path / "s.toml").write_bytes('prefix = "notepad"\r\n'.encode(encoding))
    assert load_settings(tmp_path / "s.toml").prefix == "notepad"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("prefx = 'a'", "prefx: there is no such setting"),
        ("[styles]\nclusters = 5", "styles.clusters: there is no such setting"),
        ("[limits]\nlive_squads = 0", "live_squads"),
        ("idle_s = 5", "idle_s: .* 60"),
        ("prefix = 'a:*'", "prefix"),
        ("[rules.mine]\nseconds = 3", "rules.mine: a rule of your own needs a kind"),
        ("[rules.mine]\nkind = 'held'", "rules.mine: its kind must be one of 'formation_held'"),
        ("[rules.mine]\nkind = 'tactic'\nlabels = 'ambush'", "labels: it must be a list"),
        ("[rules.mine]\nkind = 'tactic'\nlabels = ['none']", "labels.0: .* 'ambush', 'lure'"),
        ("limits = 5", "limits: it must be a table"),
        ("[keys]\nread = ['hunter2']", "keys.read.0: .* 16"),
        ("[webhooks.ops]\nurl = 'https://example.com'\nsecret = 'hunter2'", "webhooks.ops.secret: .*base64"),
        ("port = ", "not TOML"),
    ],
)
def test_a_wrong_setting_is_named_without_its_value(tmp_path, text, complaint):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(UserError, match=complaint) as error:
        load_settings(tmp_path / "s.toml")
    assert "hunter2" not in str(error.value)

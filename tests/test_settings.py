import pytest

from purgatorio import Settings, SettingsError
from purgatorio.config import load_settings


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text(
        "max-concurrent = 1\nmax_per_minute = 1\n"
        'max-pack-bytes = "1.5 MiB"\nallow-repos = ["a,b"]\n'
    )
    variables = {"PURGATORIO_MAX_CONCURRENT": "2", "PURGATORIO_MAX_PER_MINUTE": "2"}
    settings = load_settings(
        {"max_concurrent": "3", "deny_repos": ["a, b", "c"]}, variables, config
    )
    assert (settings.max_concurrent, settings.max_per_minute) == (3, 2)
    assert settings.allow_repos == ("a,b",)
    assert (settings.max_pack_bytes, settings.deny_repos) == (1572864, ("a", "b", "c"))


def test_every_wrong_or_unknown_setting_is_named():
    flags = {"max_concurrent": "0", "sync_delay": "nan", "allow_repos": ["npub1typo"]}
    variables = {"PURGATORIO_MAX_PER_MINUT": "1", "PURGATORIO_SYNC": "maybe"}
    with pytest.raises(SettingsError) as raised:
        load_settings(
            flags | {"domain": "https://x.example", "max_pack_bytes": "big"}, variables, None
        )
    for name in ("max-concurrent", "sync-delay", "npub1typo", "domain", "max-pack-bytes"):
        assert name in str(raised.value)
    assert "did you mean max-per-minute" in str(raised.value)
    assert "PURGATORIO_SYNC: expected true or false" in str(raised.value)


@pytest.mark.parametrize(
    "conflict",
    [
        {"archive_all": True, "archive_services": ("x.example",)},
        {"archive_read_only": True},
        {"archive_all": True, "allow_repos": ("x",)},
    ],
)
def test_archive_settings_that_contradict_each_other(conflict):
    with pytest.raises(SettingsError, match="archive"):
        Settings(**conflict)


@pytest.mark.parametrize("name", ["allow_private_hosts", "archive_read_only"])
def test_a_text_does_not_pass_for_a_switch(name):
    with pytest.raises(SettingsError, match="must be True or False"):
        Settings(**{name: "false"})


def test_the_home_of_an_unknown_user_is_an_ordinary_name():
    assert str(load_settings({"data": "~nobody-at-all/x"}, {}, None).data) == "~nobody-at-all/x"


@pytest.mark.parametrize("wrong", [{"domain": ("x y",)}, {"log_format": ["a"]}, {"members": [1]}])
def test_only_a_text_passes_for_one(wrong):
    with pytest.raises(SettingsError, match="must be a text"):
        Settings(**wrong)


def test_a_switch_in_its_flags_spelling_and_a_size_without_its_unit_are_named():
    with pytest.raises(SettingsError, match=r"(?s)did you mean sync\?.*expected a size"):
        load_settings({"max_repo_bytes": "1.5"}, {"PURGATORIO_NO_SYNC": "1"}, None)

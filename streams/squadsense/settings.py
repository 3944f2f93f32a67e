"""Every setting. Flags win over `SQUADSENSE_*` variables, which win over the TOML file."""

import os
import tomllib
from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import parse_qs, urlencode

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    HttpUrl,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from squadsense import events
from squadsense.alerts import DEFAULT_RULES, AnyRule, Rule
from squadsense.errors import UserError
from squadsense_models.events.faults import too_many_squads
from squadsense_models.events.normalize import coordinate_system
from squadsense_models.events.schema import Event
from squadsense_models.events.values import fold
from squadsense_models.styles import StyleConfig
from squadsense_models.ticks import Tick

Device = Literal["auto", "cpu", "cuda"]
TacticsMode = Literal["auto", "on", "off"]
Port = Annotated[int, Field(ge=0, le=65535)]
KeyList = Annotated[
    list[Annotated[SecretStr, Field(min_length=16)]],
    NoDecode,
    BeforeValidator(lambda keys: keys.replace(",", " ").split() if isinstance(keys, str) else keys),
]
Assignments = Annotated[
    list[str],
    BeforeValidator(lambda pairs: [f"{a}={b}" for a, b in pairs.items()] if isinstance(pairs, dict) else pairs),
]
"""A list of `FIELD=VALUE` strings, which may be given as a table."""
AS_CLEAN = "profile=unity&tick_rate=1&column=&set="
"""The `ReadingQuery` for events that were normalized already. It overrides the settings for the game's raw events."""
R = TypeVar("R", bound=Rule)
_PLAIN_ERRORS = {
    **dict.fromkeys(["extra_forbidden", "unexpected_keyword_argument"], "there is no such setting"),
    **dict.fromkeys(["frozen_set_type", "set_type", "tuple_type", "list_type"], 'it must be a list, as in ["a", "b"]'),
    **dict.fromkeys(["dict_type", "model_type", "model_attributes_type", "dataclass_type"], "it must be a table"),
    "union_tag_not_found": 'a rule of your own needs a kind, as in kind = "formation_held"',
    "union_tag_invalid": "its kind must be one of {expected_tags}",
}


@dataclass(frozen=True)
class Limits(events.Limits):
    """The reader's limits on one payload, plus the limits on a whole process."""

    live_squads: int = 100_000
    events_per_second: int = 200_000
    readers: int = 10_000

    def has_room(self, in_match: int, in_all: int) -> bool:
        """Return whether one more squad may begin, beside so many in its match and in the process."""
        return in_match < self.squads_per_match and in_all < self.live_squads

    def too_many_squads(self, tick: Event | Tick, in_match: int) -> events.Fault:
        """Return the fault that rejects a tick whose squad has no room."""
        return too_many_squads(self.live_squads, in_match, self).fault(events.encode(tick))


class Keys(BaseModel):
    """API keys by scope. An admin key has every scope."""

    model_config = ConfigDict(extra="forbid")

    ingest: KeyList = []
    read: KeyList = []
    admin: KeyList = []


class Webhook(BaseModel):
    """Where to post alerts: all of them, or those of the named `rules`."""

    model_config = ConfigDict(extra="forbid")

    url: HttpUrl = Field(repr=False)
    secret: SecretStr
    rules: frozenset[str] | None = None

    @field_validator("secret")
    @classmethod
    def _check_secret(cls, secret: SecretStr) -> SecretStr:
        try:
            key = b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)
        except ValueError:
            key = b""
        if len(key) < 24:
            raise ValueError(
                "a secret is whsec_ and then 24 bytes or more in base64, as from `openssl rand -base64 32`"
            )
        return secret


class MapPicture(BaseModel):
    """A map's background. `bounds` are the least x and z that it shows, and then the greatest, in metres."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    picture: FilePath
    bounds: tuple[float, float, float, float]

    @property
    def media_type(self) -> str:
        return f"image/{self.picture.suffix[1:].lower().replace('jpg', 'jpeg')}"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.media_type not in ("image/png", "image/jpeg", "image/webp"):
            raise ValueError("picture must be a .png, .jpg or .webp file")
        if self.bounds[0] >= self.bounds[2] or self.bounds[1] >= self.bounds[3]:
            raise ValueError("bounds must be the least x and z, and then the greatest")
        return self


class ReadingQuery(BaseModel):
    """The query of a request that sends events. It says how to read them, and the settings fill in the rest."""

    profile: events.Profile | None = Field(None, description="The engine's axes and units.")
    axes: str | None = Field(None, description="The ground axes, to the right and up the map, as in x,y or x,-y.")
    units_per_metre: float | None = Field(None, description="In place of the profile's.")
    tick_rate: float | None = Field(None, description="Times count frames, this many to a second.")
    column: list[str] | None = Field(None, max_length=64, description="FIELD=KEY. A dotted key reaches into objects.")
    set: list[str] | None = Field(None, max_length=64, description="FIELD=VALUE, for a field that the events lack.")
    recording: bool = Field(False, description="These ticks are not live, so never shed them.")

    @classmethod
    def parse(cls, text: str) -> Self:
        given = parse_qs(text, keep_blank_values=True)
        try:
            return cls.model_validate({name: v if name in ("column", "set") else v[-1] for name, v in given.items()})
        except ValidationError as error:
            raise UserError("; ".join(f"query.{f['loc'][0]}: {f['msg']}" for f in error.errors())) from None

    @classmethod
    def misspellings(cls, text: str) -> Iterator[str]:
        """Yield a warning for each unknown parameter that is close to a known one."""
        for name in list(parse_qs(text))[:64]:
            if name not in cls.model_fields and (close := get_close_matches(name[:64], cls.model_fields, 1)):
                yield f"The query's `{name[:64]}` is unknown, and was ignored. Did you mean `{close[0]}`?"

    def options(self) -> dict[str, Any]:
        """Return the parameters that were given, as arguments for `Settings.reader`."""
        return self.model_dump(exclude_none=True, exclude={"recording"})

    def text(self) -> str:
        return urlencode(self.options(), doseq=True)


class Settings(BaseSettings):
    """All the settings. `docs/settings.md` explains each one, and `load_settings` loads them."""

    model_config = SettingsConfigDict(env_prefix="SQUADSENSE_", env_nested_delimiter="__", env_ignore_empty=True)

    prefix: str = Field("squadsense", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    redis: SecretStr = SecretStr("redis://127.0.0.1:6379")
    kafka: str = "127.0.0.1:9092"
    kafka_tls: bool = False
    kafka_ca_file: FilePath | None = None
    kafka_cert_file: FilePath | None = None
    kafka_key_file: FilePath | None = None
    kafka_sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    kafka_username: str | None = None
    kafka_password: SecretStr = SecretStr("")
    partitions: int = Field(6, ge=1)
    session_timeout_s: float = Field(10, ge=1, le=60)
    gather_ms: int = Field(80, ge=5, le=1000)

    profile: events.Profile = events.Profile.UNITY
    axes: str | None = None
    units_per_metre: float | None = None
    tick_rate: float | None = None
    column: Assignments = []
    set: Assignments = []
    model: Path | None = None
    tactics: TacticsMode = "auto"
    tactics_model: Path | None = None
    fights_model: Path | None = None
    device: Device = "auto"
    idle_s: float = Field(120, ge=60)
    shed_after_s: float = Field(10, gt=0)

    archive: str | None = None
    archive_days: float | None = Field(None, gt=0)
    archive_every_s: float = Field(0, ge=0)

    host: str = "127.0.0.1"
    port: Port = 8080
    metrics_port: Port | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    keys: Keys = Keys()
    limits: Limits = Limits()
    styles: StyleConfig = StyleConfig()
    rules: dict[str, AnyRule] = Field(default_factory=dict, validate_default=True)
    webhooks: dict[str, Webhook] = {}
    maps: dict[str, MapPicture] = {}

    @field_validator("tactics", "device", "log_level", mode="before")
    @classmethod
    def _fold_choice(cls, choice: Any) -> Any:
        return _fold(choice)

    @field_validator("*", mode="before")
    @classmethod
    def _expand_home(cls, value: Any, info: ValidationInfo) -> Any:
        is_path = str(info.field_name).endswith(("archive", "model", "_file")) and isinstance(value, str | Path)
        return os.path.expanduser(value) if is_path else value  # noqa: PTH111 (a Path would spoil a URL)

    @field_validator("rules", mode="before")
    @classmethod
    def _merge_with_default_rules(cls, rules: Any) -> Any:
        return _deep_merge(DEFAULT_RULES, _fold(rules)) if isinstance(rules, dict) else rules

    @field_validator("webhooks")
    @classmethod
    def _check_rule_names(cls, webhooks: dict[str, Webhook], info: ValidationInfo) -> dict[str, Webhook]:
        named = {rule for webhook in webhooks.values() for rule in webhook.rules or ()}
        if unknown := named - info.data.get("rules", dict.fromkeys(named)).keys():
            raise ValueError(f"there is no rule called {', '.join(sorted(unknown))}")
        return webhooks

    def reader(self, **options: Any) -> events.Reader:
        """Make a reader for the game's raw events. `options` come from a request, and override the settings.

        The settings' `axes` and `units_per_metre` amend the settings' profile, so another `profile` drops them.
        """
        dropped = {"axes": None, "units_per_metre": None} if "profile" in options else {}
        chosen = self.model_copy(update=dropped | options)
        return events.Reader(
            chosen.profile,
            self.limits,
            _split_assignments(chosen.column, '--column takes FIELD=COLUMN, as in --column score="player score"'),
            given=_split_assignments(chosen.set, "--set takes FIELD=VALUE, as in --set match_id=m1"),
            axes=chosen.axes,
            units_per_metre=chosen.units_per_metre,
            tick_rate=chosen.tick_rate,
            styles=self.styles,
        )

    def rules_of(self, *kinds: type[R]) -> dict[str, R]:
        """Return the enabled rules of these kinds, by name."""
        return {name: rule for name, rule in self.rules.items() if isinstance(rule, kinds) and rule.enabled}

    def given(self, name: str) -> bool:
        """Say whether the user chose a setting, rather than leaving it at its default."""
        return name in self.model_fields_set


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Load and check the settings from a TOML file, the environment and the flags that are not None."""
    path = config or os.environ.get("SQUADSENSE_CONFIG")
    try:
        values = _deep_merge(_read_toml(Path(path).expanduser()) if path else {}, EnvSettingsSource(Settings)())
        settings = Settings(**values | {name: flag for name, flag in flags.items() if flag is not None})
    except SettingsError as error:
        raise UserError(f"A SQUADSENSE_ variable for a table or a list must hold JSON: {error}.") from None
    except ValidationError as error:
        # Pydantic's own text quotes the value, which may be a secret.
        faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {_describe_error(fault)}" for fault in error.errors())
        raise UserError(f"Wrong settings. {faults}.") from None
    coordinate_system(settings.profile, settings.axes, settings.units_per_metre, settings.tick_rate)  # raises if wrong
    return settings


def _split_assignments(assignments: list[str], usage: str) -> list[tuple[str, str]]:
    parts = [text.partition("=") for text in assignments if text]
    for field, equals, value in parts:
        if not (field and value):
            raise UserError(f"{usage}, not {field + equals + value!r}.")
    return [(field.strip(), value) for field, _, value in parts]


def _fold(value: Any) -> Any:
    """Fold the case of the names in a value, as the reader does."""
    if isinstance(value, dict):
        return {key: _fold(inner) for key, inner in value.items()}
    return list(map(_fold, value)) if isinstance(value, list) else fold(value) if isinstance(value, str) else value


def _describe_error(fault: Any) -> str:
    if plain := _PLAIN_ERRORS.get(fault["type"]):
        return plain.format_map(fault.get("ctx", {}))
    return str(fault["msg"]).removeprefix("Value error, ").rstrip(".")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        return tomllib.loads(raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UserError(f"The settings file {path} is not TOML in UTF-8: {error}.") from None


def _deep_merge(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    tables = [name for name in over if isinstance(over[name], dict) and isinstance(under.get(name), dict)]
    return under | over | {name: _deep_merge(under[name], over[name]) for name in tables}

"""The keys that say when a task starts again by itself."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import model_validator

from tailrace.config.keys import AnyCase, Settings, key
from tailrace.core.errors import InvalidConfig

POLICY = "tailrace.restart.policy"
MIN_BACKOFF, MAX_BACKOFF = "tailrace.restart.backoff.min.ms", "tailrace.restart.backoff.max.ms"
DEFAULT_MIN_MS, DEFAULT_MAX_MS = 60_000, 1_800_000
SHORTEST_MS, WEEK_MS = 100, 604_800_000


class RestartSettings(Settings):
    restart_policy: Annotated[Literal["off", "automatic"], AnyCase] = key(
        POLICY, "off", "Whether a task that fails is restarted."
    )
    reload_action: Annotated[Literal["none", "restart"], AnyCase] = key(
        "config.action.reload", "restart", "Whether tasks restart when a provider's value changes."
    )
    restart_min_ms: int | None = key(
        MIN_BACKOFF,
        None,
        "The wait before the first restart. It doubles with each failure. Default: a minute.",
        ge=SHORTEST_MS,
        le=WEEK_MS,
    )
    restart_max_ms: int | None = key(
        MAX_BACKOFF,
        None,
        "The longest wait before a restart. Default: 30 minutes.",
        ge=SHORTEST_MS,
        le=WEEK_MS,
    )

    @classmethod
    def parse(cls, config: Mapping[str, str]) -> tuple[Self, dict[str, str]]:
        settings, notes = super().parse(config)
        given = {MIN_BACKOFF: settings.restart_min_ms, MAX_BACKOFF: settings.restart_max_ms}
        if settings.restart_policy == "off":
            notes |= {name: f"{POLICY} is off" for name, value in given.items() if value}
        return settings, notes

    @model_validator(mode="after")
    def _check_backoff(self) -> Self:
        shortest, longest = self.restart_backoff_ms
        if longest < shortest:
            raise InvalidConfig({MAX_BACKOFF: f"is less than {MIN_BACKOFF}"})
        return self

    @property
    def restart_backoff_ms(self) -> tuple[int, int]:
        """The shortest and the longest wait. One that is not set makes room for the other."""
        shortest = self.restart_min_ms or min(DEFAULT_MIN_MS, self.restart_max_ms or WEEK_MS)
        return shortest, self.restart_max_ms or max(DEFAULT_MAX_MS, shortest)

"""Generated web-shop events, for the demo and the benchmarks."""

import random
from collections.abc import Iterator

import orjson

EVENT_TYPES = ("view", "click", "cart", "purchase")

_TYPE_WEIGHTS = (60, 25, 10, 5)
_FIRST_TIMESTAMP_MS = 1_767_225_600_000
_COUNTRIES = ("US", "DE", "GB", "FR", "BR", "IN", "JP", "CA", "AU", "NL")
_SECTIONS = ("books", "garden", "kitchen", "music", "outdoor", "shoes", "tools", "toys")
_REFERRERS = ("search", "direct", "newsletter", "social", "partner")
_CAMPAIGNS = ("spring-26", "clearance", "new-users", "loyalty-2")
_DEVICES = (
    {"os": "android", "browser": "chrome", "mobile": True},
    {"os": "ios", "browser": "safari", "mobile": True},
    {"os": "windows", "browser": "edge", "mobile": False},
    {"os": "macos", "browser": "safari", "mobile": False},
    {"os": "linux", "browser": "firefox", "mobile": False},
)


def events(count: int, seed: int = 0) -> Iterator[bytes]:
    """JSON objects of about 277 bytes, with `id`s from 0. The same seed gives the same events."""
    rng = random.Random(seed)
    timestamp = _FIRST_TIMESTAMP_MS
    for number in range(count):
        timestamp += rng.randrange(20)
        yield orjson.dumps(
            {
                "id": number,
                "type": rng.choices(EVENT_TYPES, _TYPE_WEIGHTS)[0],
                "ts": timestamp,
                "user_id": rng.randrange(1_000_000),
                "session": f"{rng.getrandbits(64):016x}",
                "url": f"https://shop.example/{rng.choice(_SECTIONS)}/{rng.randrange(50_000)}",
                "referrer": rng.choice(_REFERRERS),
                "campaign": rng.choice(_CAMPAIGNS),
                "country": rng.choice(_COUNTRIES),
                "device": rng.choice(_DEVICES),
                "price": rng.randrange(99, 50_000) / 100,
                "quantity": rng.randint(1, 5),
            }
        )

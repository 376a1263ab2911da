"""Chains of transforms as config keys."""


def chain(*transforms):
    """Each transform is its own keys, and may hold its predicate's under `when`."""
    keys, predicates = {"transforms": ",".join(f"t{n}" for n in range(len(transforms)))}, []
    for number, own in enumerate(map(dict, transforms)):
        if when := own.pop("when", None):
            own["predicate"] = alias = f"p{number}"
            predicates.append(alias)
            keys |= {f"predicates.{alias}.{name}": value for name, value in when.items()}
        keys |= {f"transforms.t{number}.{name}": value for name, value in own.items()}
    return keys | {"predicates": ",".join(predicates)}


def router(regex, replacement):
    return {"type": "RegexRouter", "regex": regex, "replacement": replacement}


def topic_is(pattern):
    return {"when": {"type": "TopicNameMatches", "pattern": pattern}}


def has_header(name):
    return {"when": {"type": "HasHeaderKey", "name": name}}


STRIP = router("east[.](.*)", "$1")

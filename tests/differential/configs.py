"""Spelling out connector configs."""

PACKAGE = "org.apache.kafka.connect."
BYTES = "converters.ByteArrayConverter"
STRING = "storage.StringConverter"
JSON = "json.JsonConverter"
SIMPLE = "storage.SimpleHeaderConverter"
NO_SCHEMAS = {"schemas.enable": "false"}
KEEP_NULLS = {"replace.null.with.default": "false"}


def converter(name, settings=(), columns=("key", "value", "header")):
    config = {}
    for column in columns:
        config[f"{column}.converter"] = PACKAGE + name
        config |= {f"{column}.converter.{key}": value for key, value in dict(settings).items()}
    return config


def json_with(headers, settings=()):
    """JSON for keys and values, and another converter for headers."""
    return converter(JSON, settings, ("key", "value")) | converter(headers, (), ["header"])


def chain(*steps):
    """Each step is a transform's name and settings, and perhaps its predicate's."""
    config, aliases = {}, {"transforms": [], "predicates": []}

    def add(section, alias, name, settings):
        aliases[section].append(alias)
        config[f"{section}.{alias}.type"] = f"{PACKAGE}transforms.{name}"
        config.update({f"{section}.{alias}.{key}": value for key, value in settings.items()})

    for number, (name, settings, *predicate) in enumerate(steps):
        add("transforms", f"t{number}", name, settings)
        if predicate:
            add("predicates", f"p{number}", f"predicates.{predicate[0]}", predicate[1])
            config[f"transforms.t{number}.predicate"] = f"p{number}"
    return config | {section: ",".join(names) for section, names in aliases.items() if names}

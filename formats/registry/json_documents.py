"""A JSON Schema and those that it refers to, with `$ref` and `allOf` followed."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

import referencing
from referencing.exceptions import NoSuchResource, Unresolvable
from referencing.jsonschema import DRAFT7, DRAFT201909, DRAFT202012, specification_with

from tailrace.formats.registry.client import Registered

#: What still counts beside a `$ref` before draft 2019-09.
_ANNOTATION = re.compile(r"title|description|default|nullable|connect\..*")
_LEADING_DOTS = re.compile(r"^(\.{0,2}/)+")


@dataclass(frozen=True, slots=True)
class Node:
    """One of the schemas that all apply to a value."""

    keywords: Mapping[str, Any]
    #: The same however the schema was reached.
    identity: int
    resolver: Any

    def without(self, keyword: str) -> "Node":
        rest = {name: value for name, value in self.keywords.items() if name != keyword}
        return Node(rest, self.identity, self.resolver)


class Documents:
    """Nothing is ever fetched from the address in a `$ref`. Raises `ValueError`."""

    def __init__(
        self, schema: Registered, *, draft7: bool, parse: Callable[[str], Any] = json.loads
    ) -> None:
        self.root = parse(schema.text)
        self._named = {name: parse(text) for name, text in schema.references.items()}
        declared = self.root.get("$schema") if isinstance(self.root, dict) else None
        self.draft = specification_with(re.sub("^https?", "http", str(declared)), DRAFT7)
        self.draft = specification_with(re.sub("^https?", "https", str(declared)), self.draft)
        if draft7 and self._is_modern:
            self.draft = DRAFT7
        self._resource = _tolerant(self.draft).create_resource

    @property
    def _is_modern(self) -> bool:
        return self.draft in (DRAFT201909, DRAFT202012)

    def referred_to(self, uri: str) -> Any:
        """A reference's name is the `$ref` as written, and the URI may have a base in front."""
        if uri in self._named:
            return self._named[uri]
        for document in self._named.values():
            if isinstance(document, dict) and self.draft.id_of(document) == uri:
                return document
        ends = [
            name for name in self._named if f"/{uri}".endswith(_LEADING_DOTS.sub("/", f"/{name}"))
        ]
        if not ends:
            raise NoSuchResource(ref=uri)  # type: ignore[call-arg]
        return self._named[max(ends, key=len)]

    def top(self) -> Node:
        def retrieve(uri: str) -> referencing.Resource[Any]:
            return self._resource(self.referred_to(uri))

        resource = self._resource(_keywords(self.root))
        base = resource.id() or ""
        registry: Any = referencing.Registry(retrieve=retrieve)  # type: ignore[call-arg]
        # What is retrieved on the way would be crawled anew for each `$ref` in it.
        named = {urljoin(base, name): document for name, document in self._named.items()}
        registry = registry.with_resources(
            (uri, self._resource(x)) for uri, x in named.items()
        ).crawl()
        return _node(self.root, registry.with_resource(base, resource).crawl().resolver(base))

    def inside(self, parent: Node, schema: Any) -> Node:
        return _node(schema, parent.resolver.in_subresource(self._resource(_keywords(schema))))

    def flattened(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes, each followed by those that its `$ref` and `allOf` bring in."""
        found: dict[int, Node] = {}
        waiting = list(nodes)[::-1]
        while waiting:
            node = waiting.pop()
            if node.identity in found:
                continue
            keywords, brought = dict(node.keywords), []
            if (ref := keywords.pop("$ref", None)) is not None:
                brought.append(self._followed(node, ref))
                if not self._is_modern:
                    kept = filter(_ANNOTATION.fullmatch, keywords)
                    keywords = {name: keywords[name] for name in kept}
            brought += [self.inside(node, schema) for schema in keywords.pop("allOf", ())]
            found[node.identity] = Node(keywords, node.identity, node.resolver)
            waiting += reversed(brought)
        return list(found.values())

    def _followed(self, node: Node, ref: str) -> Node:
        try:
            resolved = node.resolver.lookup(ref)
        except Unresolvable:
            raise ValueError(f"$ref {ref!r} is neither in it nor among its references") from None
        return _node(resolved.contents, resolved.resolver)


def _tolerant(draft: referencing.Specification[Any]) -> referencing.Specification[Any]:
    """The library takes some lists for schemas, such as those of names in `dependencies`."""
    return referencing.Specification(  # type: ignore[call-arg]
        name=draft.name,
        id_of=draft.id_of,
        subresources_of=lambda of: (x for x in draft.subresources_of(of) if isinstance(x, dict)),
        anchors_in=lambda _, schema: draft.anchors_in(schema),
        maybe_in_subresource=draft.maybe_in_subresource,
    )


def _node(schema: Any, resolver: Any) -> Node:
    return Node(_keywords(schema), id(schema), resolver)


def _keywords(schema: Any) -> dict[str, Any]:
    if isinstance(schema, bool):
        return {} if schema else {"type": []}
    if not isinstance(schema, dict):
        raise ValueError("a schema in it is neither an object nor a boolean")
    return schema

"""`topics` of a sink, with names and patterns in one list."""

import pytest

from tailrace.agents.link import SinkLink
from tailrace.config.connector import SinkSettings
from tailrace.config.worker import WorkerSettings
from tailrace.core.errors import InvalidConfig
from tailrace.wire.cluster import Cluster
from tests.support.archive import s3_settings
from tests.support.kafka import create_topic


def sink(topics, more=None):
    config = {"name": "a", "connector.class": "s3", "topics": topics, **(more or {})}
    return SinkSettings.parse(config)[0]


@pytest.mark.parametrize(
    ("topics", "chosen", "others"),
    [
        ("a.b", ["a.b"], ["axb"]),
        (" a.b , logs-.* ,", ["a.b", "logs-", "logs-x"], ["axb", "my-logs-x"]),
        ("a.b | c|d.+", ["a.b", "c", "dd"], ["axb", "d"]),
        (r"n\d{1,2},m\d{2,},x", ["n1", "n12", "m123", "x"], ["n123", "m1"]),
        ("p[,ab],(eu|us)-in", ["pa", "eu-in", "us-in"], ["p", "eu"]),
        ("(?i)ab|cd,ef", ["AB", "Cd", "ef"], ["EF"]),
        (r"(a)\1|x|(b)\2", ["aa", "x", "bb"], ["ba"]),
        (".*", ["any"], ["__tailrace-main-specs-changelog"]),
    ],
)
def test_names_are_literal_and_patterns_match_whole_names(topics, chosen, others):
    assert list(filter(sink(topics).selects, [*chosen, *others])) == chosen


@pytest.mark.parametrize(
    ("topics", "problem"),
    [
        ("a;b", "not a legal topic name"),
        ('["a","b"]', "write a list as"),
        ("[a,b]", "write a list as"),
        ("a b.*", "write a list as"),
        ("${TOPIC}", "write a list as"),
        ("$TOPIC", "write a list as"),
        ("{{topic}}", "write a list as"),
        ("[orders]", "write a list as"),
        ("a|logs-*", r"write logs-\.\*"),
        ("a,*", "not a regular expression"),
        ("a,(b", "not a regular expression"),
        (",|", "exactly one of"),
        ("a.*,__tailrace-main-commands", "Tailrace's own"),
    ],
)
def test_slips_are_refused(topics, problem):
    with pytest.raises(InvalidConfig, match=f"topics: .*{problem}"):
        sink(topics)


def test_a_pattern_may_not_match_the_dead_letters():
    with pytest.raises(InvalidConfig, match="feed on its own output"):
        sink("a,dead.*", {"errors.deadletterqueue.topic.name": "dead-letters"})


def test_names_of_objects_are_checked_as_if_any_topic_could_come():
    ragged = {"file.name.template": "{{topic}}{{partition}}-{{start_offset}}"}
    assert s3_settings(ragged | {"topics": "a|b"}).topics == ("a", "b")
    with pytest.raises(InvalidConfig, match="needs a separator"):
        s3_settings(ragged | {"topics": "a,b.*"})
    routed = {"transforms": "f", "transforms.f.type": "Filter"}
    assert not s3_settings(routed | {"topics": "a"}).topics_may_merge
    assert s3_settings(routed | {"topics": "a,b.*"}).topics_may_merge


async def test_both_kinds_are_found_and_only_a_name_is_missed(kafka, unique):
    stem = unique("mixed")
    for ending in ("a.b", "axb", "n1"):
        create_topic(kafka.bootstrap, f"{stem}-{ending}", 1)
    settings = sink(rf"{stem}-a.b,{stem}-n\d{{1,2}},{stem}-n1,{stem}-late,{stem}-none.*")
    link = SinkLink(settings, WorkerSettings.parse({"bootstrap.servers": kafka.bootstrap})[0])
    with Cluster(link.source, "test") as cluster:
        found = await link.discover(cluster, cluster)
    assert found.topics == {f"{stem}-a.b": 1, f"{stem}-n1": 1}
    assert found.problems == [f"topic {stem}-late does not exist yet"]

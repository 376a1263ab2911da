"""The same records and configs through Kafka Connect and Tailrace, on one real broker.

DIFFERENTIAL_SEED picks other cases, and DIFFERENTIAL_SCALE multiplies their number.
"""

import os
import re
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from tailrace.testing.sandbox.connect import connect_classpath
from tests.differential import agreed, differences, seeded, sides
from tests.differential.configs import PACKAGE
from tests.differential.examples import pack

SEED = int(os.environ.get("DIFFERENTIAL_SEED", 1))
SCALE = int(os.environ.get("DIFFERENTIAL_SCALE", 1))

SEEDED = list(seeded.cases(SEED, SCALE))
DIFFERENCES = differences.CONVERTERS | differences.TRANSFORMS | differences.LETTERS
AGREED = [*agreed.EXAMPLES, *agreed.CONFIGS]
PLACES = pack([*(each for group in DIFFERENCES.values() for each in group), *AGREED])

pytestmark = pytest.mark.timeout(240 * SCALE)


@pytest.fixture(scope="module")
def outcomes(kafka):
    cases = [*SEEDED, *dict.fromkeys(case for case, _ in PLACES.values())]
    with pytest.MonkeyPatch.context() as monkeypatch:
        return sides.run(kafka.bootstrap, cases, monkeypatch)


def check(example, outcomes):
    case, place = PLACES[example]
    expected = [example.connect, example.tailrace]
    results = [each if each == sides.REFUSED else each[place] for each in outcomes[case]]
    assert list(map(example.seen_in, results, expected)) == expected, example


@pytest.mark.parametrize("case", SEEDED, ids=lambda case: case.name)
def test_seeded_results_agree(case, outcomes):
    connect, tailrace = outcomes[case]
    assert sides.REFUSED not in (connect, tailrace), case
    for topic, records in case.topics.items():
        for offset, record in enumerate(records):
            theirs, ours = (dict(side.get((topic, offset), {})) for side in (connect, tailrace))
            reasons = theirs.pop("why", None), ours.pop("why", None)
            assert ours == theirs, f"seed {SEED}\n{case}\n{record}\n{reasons}"


def test_the_seeded_cases_reach_every_fate(outcomes):
    fates = Counter()
    for case in SEEDED:
        results = outcomes[case][0].values()
        own = Counter(result.get("stage", "delivered") for result in results)
        assert own["delivered"] or case.name.startswith("chain"), case
        fates += own + Counter(dropped=case.size - len(results))
    stages = {"KEY_CONVERTER", "VALUE_CONVERTER", "HEADER_CONVERTER", "TRANSFORMATION"}
    assert set(fates) == {"delivered", "dropped", *stages}
    assert fates["delivered"] > fates.total() / 2


@pytest.mark.parametrize("example", AGREED)
def test_edges_and_refusals_agree(example, outcomes):
    check(example, outcomes)


@pytest.mark.parametrize("name", DIFFERENCES)
def test_deliberate_difference(name, outcomes):
    for example in DIFFERENCES[name]:
        assert example.connect != example.tailrace
        check(example, outcomes)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("converters", [*differences.CONVERTERS]),
        ("transforms", [*differences.TRANSFORMS, *differences.NOT_RUN]),
    ],
)
def test_the_docs_list_the_same_differences(page, names):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
    section = text.partition("## Differences from Kafka Connect")[2].partition("\n## ")[0]
    _heading, *rows = re.findall(r"^\| (.+?) \|", section, re.MULTILINE)
    assert sorted(rows) == sorted(names)


@pytest.mark.parametrize(
    ("interface", "key"),
    [
        ("storage.Converter", r"key\.converter"),
        ("storage.Converter", r"value\.converter"),
        ("storage.HeaderConverter", r"header\.converter"),
        ("transforms.Transformation", r"transforms\.\w+\.type"),
        ("transforms.predicates.Predicate", r"predicates\.\w+\.type"),
    ],
)
def test_every_plugin_in_kafkas_jars_has_a_seeded_case(interface, key):
    shipped = set()
    for jar in connect_classpath().split(os.pathsep):
        with zipfile.ZipFile(jar) as archive:
            manifest = zipfile.Path(archive, f"META-INF/services/{PACKAGE}{interface}")
            if manifest.exists():
                shipped.update(re.findall(r"^\s*([\w.$]+)", manifest.read_text(), re.MULTILINE))
    used = {v for case in SEEDED for name, v in case.config.items() if re.fullmatch(key, name)}
    assert used == shipped

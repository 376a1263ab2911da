"""JSON is compared by value."""

import pyarrow as pa

from tailrace.agents.verify.transfer.cells import of_values
from tailrace.core.schemas import JSON

#: Texts of one value, by value.
SPELLINGS = [
    ['{"a":1,"b":[2]}', '{ "b": [2.0], "a": 0, "\\u0061": 10e-1 }'],
    ['{"a":[2],"b":1}'],
    ["[1,2]"],
    ["[2,1]"],
    ["[[1],2]"],
    ["0", "-0.0"],
    ['"0"'],
    ["12345678901234567890123"],
    ["12345678901234567890124"],
    ['"\\ud83c"'],
    *([text] for text in ("null", None, "[]", "{}", '{"a":null}', "[null]", "true", "false", '""')),
    *(["[" * 499 + digit + "]" * 499] for digit in "12"),
]


def test_only_spellings_of_one_value_are_alike():
    texts = [text for alike in SPELLINGS for text in alike]
    prints = of_values(pa.ExtensionArray.from_storage(JSON, pa.array(texts)))
    by_text = dict(zip(texts, prints.tolist(), strict=True))
    of_each = [{by_text[text] for text in alike} for alike in SPELLINGS]
    assert {len(each) for each in of_each} == {1}
    assert len(set.union(*of_each)) == len(SPELLINGS)

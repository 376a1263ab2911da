"""What the tests of the Avro and Protobuf decoders share."""

import math

import pyarrow as pa

from tailrace.core.errors import Rejected


def varint(number):
    number, out = number % 2**64, bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def zigzag(number):
    return varint(number << 1 ^ number >> 63)


def values(decoder, payloads):
    data = decoder(pa.array([b"before", *payloads], pa.binary())[1:])
    data.array.validate(full=True)
    assert data.array.type == data.schema.arrow
    return data.array.to_pylist(maps_as_pydicts="strict")


def outcomes(decoder, payloads):
    """For each payload its value or its `Rejected`, found as the engine would."""
    results, rows = {}, list(range(len(payloads)))
    for _ in range(3):
        try:
            results |= zip(rows, values(decoder, [payloads[row] for row in rows]), strict=True)
            return [results[row] for row in range(len(payloads))]
        except Rejected as rejected:
            for at, reason in zip(rejected.rows, rejected.reasons, strict=True):
                results[rows[at]] = Rejected([rows[at]], reason)
            rows = [row for row in rows if row not in results]
    raise AssertionError("three passes did not find all the bad records")


def reason(decoder, bad, good):
    """Why one payload is rejected, which must leave its neighbours alone."""
    before, rejected, after = outcomes(decoder, [good, bad, good])
    assert before == after == values(decoder, [good])[0]
    assert isinstance(rejected, Rejected), rejected
    return rejected.reason


def mutated(rng, payload):
    data = bytearray(payload)
    at = rng.randrange(len(data) + 1)
    match rng.randrange(4):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + 1]
        case 2:
            data[at:at] = rng.choice([rng.randbytes(1), b"\xff" * 9, data[:at]])
        case _:
            data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


def comparable(value):
    """With NaN made equal to itself."""
    if isinstance(value, dict):
        return {name: comparable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def random_integer(rng, low, high):
    return rng.choice([low, high, 0, 1, rng.randint(low, high), rng.randint(max(low, -200), 200)])


def random_text(rng):
    return "".join(rng.choices('ab "\\\0é€😀', k=rng.choice([0, 1, 3, 150])))

"""Avro and Protobuf: from a writer's schema to a `Schema`, and from payloads to columns.

A schema compiles to a `Plan`: steps that say how to read the bytes, and columns that say what to
make of them. Each format has one kernel, which follows the steps of any plan and notes each value
on a tape. The columns are then built from the tape in the same way for both formats.
"""

"""Between the endpoints and transfers of Yandex Data Transfer and the `transfer` connector.

A tree is a dict with the names of Yandex's message, in snake_case. What is not set is left out.
"""

"""Object Storage as the target of a transfer: files of table rows, under Yandex's names."""

"""The keys of a transfer into YTsaurus."""

from contextlib import AbstractAsyncContextManager
from typing import ClassVar

from tailrace.config.keys import REQUIRED, key
from tailrace.targets.transfer.database import Database
from tailrace.targets.transfer.extras import needs_extra
from tailrace.targets.transfer.held_shelf import Scanning, read_threaded
from tailrace.targets.transfer.readback import Reader
from tailrace.targets.transfer.threaded import Blocking, open_threaded
from tailrace.targets.transfer.url_settings import UrlSettings


class YtsaurusSettings(UrlSettings):
    #: A transaction takes 100,000 rows by default, the marks among them.
    step_rows: ClassVar[int] = 50_000

    path: str = key(
        "target.path",
        REQUIRED,
        "The directory of the tables, such as //home/shop.",
        pattern=r"^/(/[A-Za-z0-9_.-]+)+/?$",
    )
    token: str | None = key("target.token", None, "A token.", secret=True, pattern=r"^[!-~]+$")
    bundle: str | None = key(
        "target.bundle", None, "The tablet cell bundle of new tables. Default: the directory's."
    )

    def open_database(self) -> AbstractAsyncContextManager[Database]:
        def connect() -> Blocking:
            with needs_extra("ytsaurus"):
                from tailrace.targets.ytsaurus.database import Ytsaurus
            return Ytsaurus(self)

        return open_threaded(self.name, connect)

    def open_reader(self) -> AbstractAsyncContextManager[Reader]:
        def connect() -> Scanning:
            with needs_extra("ytsaurus"):
                from tailrace.targets.ytsaurus.reading import YtsaurusReading
            return YtsaurusReading(self)

        return read_threaded(connect)

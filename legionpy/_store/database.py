"""The little that differs between databases. The queries themselves are shared."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Parameters = Mapping[str, object]
Row = tuple[Any, ...]


class Cursor(Protocol):
    """Runs SQL with `:name` parameters. `:now` is always the database's clock."""

    def rows(self, query: str, parameters: Parameters | None = None) -> list[Row]: ...

    def change(self, query: str, parameters: Parameters | None = None) -> int:
        """Returns the number of rows changed."""
        ...


class Database(Protocol):
    """Every wait is bounded, and every failure is a `StoreError`."""

    name: str  # safe to show

    def prepare(self, *, create: bool) -> None:
        """Checks that the store is one that we can use, and brings its tables up to date."""
        ...

    def reading(self) -> AbstractContextManager[Cursor]: ...

    def writing(
        self, *, lock: str | None = None, durable: bool = True, urgent: bool = False
    ) -> AbstractContextManager[Cursor]:
        """With `lock`, one transaction, which excludes others that name the same lock.

        Without it, each statement may commit by itself. `durable=False` is for changes that
        mean nothing once every process using the database has died. `urgent` work doesn't
        queue for a pooled connection.
        """
        ...

    def persist(self, work: Callable[[], T]) -> T:
        """Does the work again while the server is briefly away. It must be safe to repeat."""
        return work()

    def read(self, work: Callable[[Cursor], T]) -> T:
        """`reading`, with `persist`."""

        def attempt() -> T:
            with self.reading() as cursor:
                return work(cursor)

        return self.persist(attempt)

    def rows(self, query: str, parameters: Parameters) -> list[Row]:
        return self.read(lambda cursor: cursor.rows(query, parameters))

    def write(
        self, work: Callable[[Cursor], T], *, lock: str | None = None, durable: bool = True
    ) -> T:
        """`writing`, with `persist`. An attempt that failed may have been committed."""

        def attempt() -> T:
            with self.writing(lock=lock, durable=durable) as cursor:
                return work(cursor)

        return self.persist(attempt)

    def append(
        self, fence: str, inserts: Sequence[str], parameters: Parameters, bodies: Sequence[str]
    ) -> bool:
        """Runs `fence`, an update of conversation `:id`, and if it matched, `inserts`: one commit.

        Those can select from `fenced`, the updated row, and from `batch (number, body)`, the
        bodies counted from 1.
        """
        ...

    def connection_mark(self) -> str | None:
        """Names a connection that stays open while this process lives, if others can see that."""
        ...

    def connection_closed(self, cursor: Cursor, mark: str) -> bool:
        """Whether the connection that another process named is known to be closed."""
        ...

    def erase_deleted(self) -> None:
        """Removes what traces of deleted rows it can."""
        ...

    def disconnect(self) -> None:
        """Closes the connections. Any later use opens new ones."""
        ...

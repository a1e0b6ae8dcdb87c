"""The tables, as ordered migrations. A released migration is never edited: add another."""

from collections.abc import Callable

from legionpy._base.errors import StoreError
from legionpy._store import digest
from legionpy._store.database import Cursor

Migration = tuple[str | Callable[[Cursor], None], ...]

_FORMAT_1 = (
    "CREATE TABLE legionpy_format (version INTEGER NOT NULL)",
    "INSERT INTO legionpy_format VALUES (0)",
    """CREATE TABLE legionpy_conversations (
        id TEXT NOT NULL PRIMARY KEY,
        agent TEXT NOT NULL,
        identity TEXT,
        parent TEXT,
        title TEXT NOT NULL DEFAULT '',
        status TEXT NOT NULL DEFAULT 'running',
        tokens BIGINT NOT NULL DEFAULT 0,
        steps BIGINT NOT NULL DEFAULT 0,
        entries BIGINT NOT NULL DEFAULT 0,
        created DOUBLE PRECISION NOT NULL,
        updated DOUBLE PRECISION NOT NULL,
        search TEXT NOT NULL, -- id, agent, identity and title, case-folded
        writer TEXT,          -- the token that an append must present
        lease TEXT,           -- of the process that has that writer
        account TEXT          -- whose turn that writer counts as
    )""",
    "CREATE INDEX legionpy_recent ON legionpy_conversations (updated) WHERE parent IS NULL",
    "CREATE INDEX legionpy_children ON legionpy_conversations (parent) WHERE parent IS NOT NULL",
    """CREATE INDEX legionpy_identities ON legionpy_conversations (identity)
        WHERE identity IS NOT NULL""",
    "CREATE INDEX legionpy_held ON legionpy_conversations (lease) WHERE lease IS NOT NULL",
    "CREATE INDEX legionpy_turns ON legionpy_conversations (account) WHERE account IS NOT NULL",
    """CREATE TABLE legionpy_entries (
        conversation TEXT NOT NULL,
        position BIGINT NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (conversation, position)
    )""",
    """CREATE TABLE legionpy_leases (
        id TEXT NOT NULL PRIMARY KEY,
        expires DOUBLE PRECISION NOT NULL,
        process TEXT,
        connection TEXT
    )""",
    """CREATE TABLE legionpy_usage (
        account TEXT NOT NULL, -- a digest of the agent's name and the identity
        spent DOUBLE PRECISION NOT NULL,
        expires DOUBLE PRECISION NOT NULL,
        tokens BIGINT NOT NULL,
        steps BIGINT NOT NULL
    )""",
    "CREATE INDEX legionpy_usage_window ON legionpy_usage (account, spent)",
    "CREATE INDEX legionpy_usage_expiry ON legionpy_usage (expires)",
    # What waits for a Temporal worker, since only ids may pass through Temporal.
    """CREATE TABLE legionpy_inbox (
        conversation TEXT NOT NULL,
        message TEXT NOT NULL, -- a digest of the message's key
        item TEXT NOT NULL,    -- 'message', 'cancel', or the id of a call that was decided
        state TEXT NOT NULL,
        body TEXT NOT NULL,
        error TEXT,
        created DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (conversation, message, item)
    )""",
)

_FORMAT_2 = (
    """CREATE TABLE legionpy_pieces (
        hash TEXT NOT NULL, -- SHA-256 of the whole content
        position BIGINT NOT NULL,
        data BYTEA NOT NULL,
        PRIMARY KEY (hash, position)
    )""",
    """CREATE TABLE legionpy_holders (
        conversation TEXT NOT NULL,
        hash TEXT NOT NULL,
        PRIMARY KEY (conversation, hash)
    )""",
    "CREATE INDEX legionpy_holders_of ON legionpy_holders (hash)",
    """CREATE TABLE legionpy_items (
        space TEXT NOT NULL,
        owner TEXT NOT NULL, -- '=' and the identity, or '' for none
        name TEXT NOT NULL,
        body TEXT NOT NULL,
        size BIGINT NOT NULL,
        updated DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (space, owner, name)
    )""",
    # The keys of the calls that changed an item, so that a repeat of one changes nothing.
    """CREATE TABLE legionpy_item_changes (
        id TEXT NOT NULL PRIMARY KEY,
        expires DOUBLE PRECISION NOT NULL
    )""",
    "CREATE INDEX legionpy_item_changes_expiry ON legionpy_item_changes (expires)",
    "ALTER TABLE legionpy_conversations ADD COLUMN cost DOUBLE PRECISION",
    "ALTER TABLE legionpy_conversations ADD COLUMN decided DOUBLE PRECISION",
    """CREATE INDEX legionpy_paused ON legionpy_conversations (updated)
        WHERE status = 'paused' AND parent IS NULL""",
    """CREATE TABLE legionpy_words (
        conversation TEXT NOT NULL,
        part BIGINT NOT NULL,
        words TEXT NOT NULL, -- those that were said in a stretch of its log, for searches
        PRIMARY KEY (conversation, part)
    )""",
    digest.read_earlier_entries,
)

MIGRATIONS: list[Migration] = [_FORMAT_1, _FORMAT_2]


def pending(cursor: Cursor, name: str, *, exists: bool, create: bool) -> list[Migration]:
    """The migrations that the store lacks. `exists` says whether it has a format table."""
    if not exists:
        if not create:
            raise no_store(name)
        return MIGRATIONS
    match cursor.rows("SELECT version FROM legionpy_format"):
        case [(int(version),)] if version > len(MIGRATIONS):
            raise StoreError(
                f"The store {name} has format {version}, from a newer release of legionpy; this "
                f"one reads up to format {len(MIGRATIONS)}. Upgrade legionpy. Nothing was changed."
            )
        case [(int(version),)] if version > 0:
            return MIGRATIONS[version:]
    raise StoreError(f"The store {name} has a damaged legionpy_format table. Restore a backup.")


def apply(cursor: Cursor, migrations: list[Migration]) -> None:
    for migration in migrations:
        for statement in migration:
            if isinstance(statement, str):
                cursor.change(statement)
            else:
                statement(cursor)
        cursor.change("UPDATE legionpy_format SET version = version + 1")


def no_store(name: str) -> StoreError:
    return StoreError(
        f"There is no store at {name}. Check the name: a store is created when an agent uses it."
    )

"""The tables as they are today. A change here needs a migration, and a test holds the two together."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

VERSION = 1
VERSION_TABLE = "spkstream_version"

metadata = MetaData()

_ROW_NUMBER = BigInteger().with_variant(Integer, "sqlite")


def _speaker_id(*, primary_key: bool = False) -> Column:
    owner = ForeignKey("speakers.id", ondelete="CASCADE")
    return Column("speaker_id", BigInteger, owner, nullable=False, primary_key=primary_key)


def _filler() -> Column:
    # SQLite keeps up to 4,061 bytes of a row in its tree, and may leave copies of those behind when it rebalances.
    # The columns after this one lie in overflow pages, which never move and are zeroed on deletion.
    return Column("filler", LargeBinary, nullable=False, default=bytes(4061))


# One row, which every transaction reads first. `transaction.State` explains it.
state = Table(
    "state",
    metadata,
    Column("id", Text, primary_key=True),
    Column("generation", BigInteger, nullable=False),
    Column("speakers", BigInteger, nullable=False),
    Column("deletions", BigInteger, nullable=False),
    Column("entries", BigInteger, nullable=False),
    Column("key_id", Text, nullable=False),
    Column("unscrubbed", Boolean, nullable=False),
    Column("due", BigInteger),
    Column("rules", Text, nullable=False),
)

# A revision is the generation of an enrolment, and a speaker's id is their first revision. Times are Unix seconds.
speakers = Table(
    "speakers",
    metadata,
    Column("id", _ROW_NUMBER, primary_key=True, autoincrement=False),
    Column("reference", Text, nullable=False, unique=True),
    Column("revision", BigInteger, nullable=False),
    Column("speech_seconds", Float, nullable=False),
    Column("recordings", Integer, nullable=False),
    Column("keeps_speech", Boolean, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("updated", BigInteger, nullable=False),
    Column("used", BigInteger, nullable=False),
    Index("speakers_by_revision", "revision"),
    Index("speakers_by_use", "used"),
)

# No other table holds a name, and this one holds nothing else, since erasure on SQLite writes it afresh.
names = Table(
    "names",
    metadata,
    Column("speaker_id", _ROW_NUMBER, ForeignKey("speakers.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text().with_variant(Text(collation="C"), "postgresql"), nullable=False, unique=True),
)

# In these three, the columns after the filler are encrypted if the store has a key.
recordings = Table(
    "recordings",
    metadata,
    _speaker_id(primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("speech_seconds", Float, nullable=False),
    Column("kept_since", BigInteger),
    _filler(),
    Column("text", LargeBinary, nullable=False),
    Column("samples", LargeBinary),
    Index("recordings_by_age", "kept_since"),
)

voiceprints = Table(
    "voiceprints",
    metadata,
    _speaker_id(primary_key=True),
    Column("model_id", Text, primary_key=True),
    Column("scorer", Text, primary_key=True),
    _filler(),
    Column("data", LargeBinary, nullable=False),
)

consents = Table(
    "consents",
    metadata,
    _speaker_id(primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
    _filler(),
    Column("text", LargeBinary, nullable=False),
)

watchlists = Table(
    "watchlists",
    metadata,
    Column("name", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
)

members = Table(
    "members",
    metadata,
    Column("watchlist", Text, ForeignKey("watchlists.name"), primary_key=True),
    _speaker_id(primary_key=True),
    Index("members_by_speaker", "speaker_id", "watchlist"),
)

thresholds = Table(
    "thresholds",
    metadata,
    Column("model_id", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("payload", Text, nullable=False),
    Column("created", BigInteger, nullable=False),
)

# The self-check: how other speakers' voiceprints scored on an accepted call of this speaker. It names none of them.
checks = Table(
    "checks",
    metadata,
    Column("calibration", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    _speaker_id(),
    Column("llrs", Text, nullable=False),
    Index("checks_by_speaker", "speaker_id"),
)

# An entry knows its speaker only by reference, so deleting them takes their name out of every entry at once.
audit = Table(
    "audit",
    metadata,
    Column("number", _ROW_NUMBER, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False, unique=True),
    Column("time", Float, nullable=False),
    Column("action", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("reference", Text),
    Column("call", Text, nullable=False),
    Column("decision", Text),
    Column("failed", Boolean, nullable=False),
    Column("detail", Text, nullable=False),
    Index("audit_by_reference", "reference", "time"),
    Index("audit_by_time", "time"),
    Index("audit_by_call", "call"),
)

# Kept for ever. There is no `speaker_id` if the deletion is known only from a backup or a deletion log.
deletions = Table(
    "deletions",
    metadata,
    Column("number", _ROW_NUMBER, primary_key=True, autoincrement=False),
    Column("reference", Text, nullable=False, unique=True),
    Column("speaker_id", BigInteger),
)

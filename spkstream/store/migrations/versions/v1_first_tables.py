"""The first tables."""

import secrets

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Float, ForeignKey, Index, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    row_number = BigInteger().with_variant(Integer, "sqlite")
    state = op.create_table(
        "state",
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
    op.create_table(
        "speakers",
        Column("id", row_number, primary_key=True, autoincrement=False),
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
    op.create_table(
        "names",
        Column("speaker_id", row_number, ForeignKey("speakers.id", ondelete="CASCADE"), primary_key=True),
        Column("name", Text().with_variant(Text(collation="C"), "postgresql"), nullable=False, unique=True),
    )
    op.create_table(
        "recordings",
        Column("speaker_id", BigInteger, ForeignKey("speakers.id", ondelete="CASCADE"), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("speech_seconds", Float, nullable=False),
        Column("kept_since", BigInteger),
        Column("filler", LargeBinary, nullable=False),
        Column("text", LargeBinary, nullable=False),
        Column("samples", LargeBinary),
        Index("recordings_by_age", "kept_since"),
    )
    op.create_table(
        "voiceprints",
        Column("speaker_id", BigInteger, ForeignKey("speakers.id", ondelete="CASCADE"), primary_key=True),
        Column("model_id", Text, primary_key=True),
        Column("scorer", Text, primary_key=True),
        Column("filler", LargeBinary, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
    op.create_table(
        "consents",
        Column("speaker_id", BigInteger, ForeignKey("speakers.id", ondelete="CASCADE"), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("actor", Text, nullable=False),
        Column("time", BigInteger, nullable=False),
        Column("filler", LargeBinary, nullable=False),
        Column("text", LargeBinary, nullable=False),
    )
    op.create_table(
        "watchlists",
        Column("name", Text, primary_key=True),
        Column("size", BigInteger, nullable=False),
    )
    op.create_table(
        "members",
        Column("watchlist", Text, ForeignKey("watchlists.name"), primary_key=True),
        Column("speaker_id", BigInteger, ForeignKey("speakers.id", ondelete="CASCADE"), primary_key=True),
        Index("members_by_speaker", "speaker_id", "watchlist"),
    )
    op.create_table(
        "thresholds",
        Column("model_id", Text, primary_key=True),
        Column("version", Integer, primary_key=True),
        Column("payload", Text, nullable=False),
        Column("created", BigInteger, nullable=False),
    )
    op.create_table(
        "checks",
        Column("calibration", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("speaker_id", BigInteger, ForeignKey("speakers.id", ondelete="CASCADE"), nullable=False),
        Column("llrs", Text, nullable=False),
        Index("checks_by_speaker", "speaker_id"),
    )
    op.create_table(
        "audit",
        Column("number", row_number, primary_key=True, autoincrement=False),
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
    op.create_table(
        "deletions",
        Column("number", row_number, primary_key=True, autoincrement=False),
        Column("reference", Text, nullable=False, unique=True),
        Column("speaker_id", BigInteger),
    )
    counts = dict.fromkeys(("generation", "speakers", "deletions", "entries"), 0)
    op.bulk_insert(state, [{"id": secrets.token_hex(16), "key_id": "", "unscrubbed": False, "rules": "{}", **counts}])
    if op.get_bind().dialect.name == "postgresql":
        # The planner's statistics would keep samples of these after a deletion.
        for column in "names.name", "recordings.text", "recordings.samples", "voiceprints.data", "consents.text":
            op.execute("ALTER TABLE {} ALTER COLUMN {} SET STATISTICS 0".format(*column.split(".")))

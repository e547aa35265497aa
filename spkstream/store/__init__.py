"""Speakers, their enrolment speech and their voiceprints, and the audit log of what was done with them."""

from spkstream.store.records import (
    AuditEntry,
    BadNameError,
    ConflictError,
    Consent,
    DecisionRecord,
    NotEncryptedError,
    Recording,
    Rules,
    Speaker,
    SpeakerData,
    Swept,
    clean_name,
)
from spkstream.store.store import Store

__all__ = [
    "AuditEntry",
    "BadNameError",
    "ConflictError",
    "Consent",
    "DecisionRecord",
    "NotEncryptedError",
    "Recording",
    "Rules",
    "Speaker",
    "SpeakerData",
    "Store",
    "Swept",
    "clean_name",
]

"""The part of a server's settings that concerns what it keeps."""

from spkstream.settings import Settings


class StoreSettings(Settings):
    store: str | None = None

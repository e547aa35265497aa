"""The part of a server's settings that concerns what it keeps."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from spkstream.settings import Settings

if TYPE_CHECKING:
    from spkstream.engine.api import Engine
    from spkstream.engine.model import Model
    from spkstream.engine.policy import Policy
    from spkstream.store import Store

ACTOR = "server"


class StoreSettings(Settings):
    store: str | None = Field(None, repr=False)
    """A URL may hold a password: log `Store.label` instead."""
    store_key: Path | None = None

    def open_store(self) -> "Store":
        from spkstream.store import Store

        return Store(self.store, self.store_key, actor=ACTOR)

    def open_engine(self, model: "Path | Model | None", policy: "Policy") -> "Engine":
        from spkstream.engine.api import Engine

        return Engine(self.store, model, policy, store_key=self.store_key, actor=ACTOR)

"""What a worker's results depend on. A gateway takes only workers whose terms are its own, and so does a call."""

import hashlib
import json

from spkstream.bus.call import Terms
from spkstream.bus.settings import ServerSettings
from spkstream.engine.model import model_folder
from spkstream.engine.model_files import Description, read_description
from spkstream.engine.policy import Policy
from spkstream.store import Store


def terms_of(model: Description, policy: Policy) -> Terms:
    # A model's id stays the same when it is calibrated anew.
    decides = json.dumps(model.model_dump(mode="json", include={"recipe", "calibrations"}), sort_keys=True)
    chosen = {f"policy.{name}": value for name, value in policy.model_dump(mode="json").items()}
    return {"model": model.id, "calibration": hashlib.sha256(decides.encode()).hexdigest()[:12], **chosen}


def read_terms(settings: ServerSettings) -> Terms:
    return terms_of(read_description(model_folder(settings.model)), settings.policy)


def store_id(store: Store) -> str:
    """The same by whichever path or URL the store is reached."""
    with store.keeper.reading() as tx:
        return tx.state.id


def difference(gateway: Terms, worker: Terms) -> str | None:
    """Name what differs, if anything does."""
    differing = [name for name in gateway | worker if gateway.get(name) != worker.get(name)]
    if "model" in differing and "calibration" in differing:
        differing.remove("calibration")
    causes = (
        f"{name} is {worker.get(name)} on the worker and {gateway.get(name)} on the gateway" for name in differing
    )
    return "; ".join(causes)[:1000] or None

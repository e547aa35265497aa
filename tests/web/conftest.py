from tests.serving import call_id, served  # noqa: F401
from tests.web.secured import secured  # noqa: F401

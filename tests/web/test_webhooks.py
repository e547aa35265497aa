from spkstream.bus.tap_settings import WebhookSettings
from spkstream.web import webhooks


def test_a_full_queue_drops_its_oldest_event_and_alerts_last(monkeypatch):
    monkeypatch.setattr(webhooks, "MAX_WAITING", 3)
    hook, held = webhooks.Webhook(WebhookSettings(url="http://127.0.0.1:9/", secret="s" * 16)), []
    for name in "AbcDEF":
        hook({"event": "alert" if name.isupper() else "call.ended", "rehearsal": False, "speaker": name})
        held.append("".join(hook.names()))
    assert held == ["A", "Ab", "Abc", "AcD", "ADE", "DEF"]

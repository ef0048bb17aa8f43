"""An alert fits the service that takes it, and stays text there."""

from apprise.plugins.discord import NotifyDiscord

from polareval.audit.outputs.alerts import Outbox


def test_a_long_alert_reaches_discord_whole_in_messages_of_2000_characters(webhook, monkeypatch, tmp_path):
    monkeypatch.setattr(NotifyDiscord, "notify_url", f"http://127.0.0.1:{webhook.server_port}")
    monkeypatch.setenv("ALERTS", f"discord://{'1' * 18}/{'t' * 64}")
    lines = [f"New failure {number}: {'Łódź ' * 60}end." for number in range(8)]
    outbox = Outbox("churn", "ALERTS", tmp_path)
    outbox.add([["failure", "2026-03-06", "\n".join(lines)]])
    assert outbox.send() == []
    sent = [message["content"] for message in webhook.messages]
    assert len(sent) == 2 and max(map(len, sent)) <= 2000
    assert all(line in "".join(sent) for line in lines) and not any(tmp_path.iterdir())


def test_the_name_of_a_segment_calls_nobody(webhook):
    outbox = Outbox("churn", "ALERTS")
    outbox.add([["failure", "2026-03-06", "group = @everyone and team = <!channel> and mail = a@example.com"]])
    outbox.send()
    text = webhook.messages[0]["message"]
    assert "@everyone" not in text and "<!channel>" not in text and "a@example.com" in text

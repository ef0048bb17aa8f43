"""What an audit gives out: pages, alerts and schedules."""

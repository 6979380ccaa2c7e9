"""Where notifications go."""

from raiden_perf.model.base import Model


class Notifications(Model):
    """The `[notifications]` table."""

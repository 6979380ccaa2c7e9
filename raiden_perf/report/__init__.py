"""What people read: the terminal table, the dashboard and notifications."""

"""The tables as the code sees them. `migrations/` creates them; a test keeps the two in step."""

"""Looking after a deployment: the doctor and the watchdog."""

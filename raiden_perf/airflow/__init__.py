"""The tasks and the plugin that put the pipeline into Airflow."""

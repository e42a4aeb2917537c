"""The Celery application, its schedule and its tasks."""

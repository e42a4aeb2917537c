"""Install and run a project's private PostgreSQL server."""

"""Project administration: status, configuration, health checks and scheduled backups."""

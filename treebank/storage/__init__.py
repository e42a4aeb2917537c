"""PostgreSQL storage: the managed server, the tables, and queries that several operations share."""

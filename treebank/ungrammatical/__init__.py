"""Analysis of ungrammatical sentences and their corrections. Uses no database."""

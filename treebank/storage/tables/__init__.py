"""The ORM tables. The schema itself is created by the migrations."""

"""User accounts, credentials and sign-ins."""

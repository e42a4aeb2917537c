"""HPSG support: profiles, conversion, ranking and discriminants. Uses no database."""

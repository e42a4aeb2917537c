"""Operations of HPSG projects, whose trees are the readings of a DELPH-IN grammar."""

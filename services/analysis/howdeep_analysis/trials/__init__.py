"""Trial files as people have them -> one tidy table and an audit."""

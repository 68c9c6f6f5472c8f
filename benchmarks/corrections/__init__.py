"""Measures what `medic extend --model=photos` learns. docs/extend.md has the results."""

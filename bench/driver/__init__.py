"""The benchmark driver: `rows` says what is measured, `systems` how each system does it."""

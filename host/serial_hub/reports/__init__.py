"""Reports: self-contained HTML, which needs no script and loads nothing, and JUnit XML."""

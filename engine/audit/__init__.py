"""Was all else equal? The factors of runs, and a verdict on each difference."""

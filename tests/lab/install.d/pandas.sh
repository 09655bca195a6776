# Apart from the tests' own Python, since DuckDB imports pandas wherever it finds it.
"$PYTHON" -m pip install -q --disable-pip-version-check --no-deps --target package \
    pandas python-dateutil six tzdata pytz

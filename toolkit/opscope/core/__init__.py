"""What every other part needs: dtypes, places and devices, layouts, payloads, errors, events."""

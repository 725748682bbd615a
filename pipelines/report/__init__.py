"""`recordmill report`: statistics of datasets, side by side, as one HTML page."""

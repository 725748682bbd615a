"""`recordmill audit`: leaks between a training set and the datasets that are held out from it."""

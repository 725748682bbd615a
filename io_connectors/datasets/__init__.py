"""Folders of files as datasets: finding inputs, the manifest, the lock and the commit."""

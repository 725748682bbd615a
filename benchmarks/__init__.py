"""Speed and memory, as ratios beside peers in one run. Start it with `make bench`."""

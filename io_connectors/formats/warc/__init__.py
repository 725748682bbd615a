"""WARC and WET files, as crawlers write them."""

"""What the steps that drop duplicates share: clusters of equal hashes, and the stored index."""

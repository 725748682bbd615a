"""What `recordmill.loaders.easytransfer` exports."""

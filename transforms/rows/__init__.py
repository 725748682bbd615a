"""Steps that change, keep or count rows one by one."""

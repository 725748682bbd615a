# Written by recordmill, which replaces this file while it starts with this line.
{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "part-00000-of-00002-b67d770c.arrow",
      "part-00001-of-00002-2f02b8f4.arrow"
     ]
    }
   ]
  }
 ]
}

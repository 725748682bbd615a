# Written by recordmill, which replaces this file while it starts with this line.
{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "part-00000-of-00002-15bdc61b.tar",
      "part-00001-of-00002-d0e72bed.tar"
     ]
    }
   ]
  }
 ]
}

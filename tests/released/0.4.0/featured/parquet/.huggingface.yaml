# Written by recordmill, which replaces this file while it starts with this line.
{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "part-00000-of-00002-2af75399.parquet",
      "part-00001-of-00002-b4d00a7f.parquet"
     ]
    }
   ]
  }
 ]
}

# Written by recordmill, which replaces this file while it starts with this line.
{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "part-00000-of-00001-7c87a2dc.jsonl"
     ]
    }
   ]
  }
 ]
}

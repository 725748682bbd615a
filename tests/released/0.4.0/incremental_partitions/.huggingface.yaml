# Written by recordmill, which replaces this file while it starts with this line.
{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "day=0/part-00000-of-00001-ff4fa526.jsonl",
      "day=1/part-00000-of-00001-7a1622d2.jsonl"
     ]
    }
   ]
  }
 ]
}

# Written by recordmill, which replaces this file while it starts with this line.
{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "part-00000-of-00002-111d288f.jsonl.gz",
      "part-00001-of-00002-02331922.jsonl.gz"
     ]
    }
   ]
  }
 ]
}

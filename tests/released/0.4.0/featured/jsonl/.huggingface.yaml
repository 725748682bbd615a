# Written by recordmill, which replaces this file while it starts with this line.
{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "part-00000-of-00002-a6af77b9.jsonl.zst",
      "part-00001-of-00002-5aa01055.jsonl.zst"
     ]
    }
   ]
  }
 ]
}

# Written by recordmill, which replaces this file while it starts with this line.
{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "day=0/label=0/part-00000-of-00001-c3be0b9e.jsonl",
      "day=0/label=1/part-00000-of-00001-b3133260.jsonl",
      "day=0/label=2/part-00000-of-00001-89079e9d.jsonl",
      "day=1/label=0/part-00000-of-00001-f76659bb.jsonl",
      "day=1/label=1/part-00000-of-00001-576da4fb.jsonl",
      "day=1/label=2/part-00000-of-00001-a93da7a9.jsonl"
     ]
    }
   ]
  }
 ]
}

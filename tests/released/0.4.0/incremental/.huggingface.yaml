# Written by recordmill, which replaces this file while it starts with this line.
{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "a",
     "path": [
      "a/part-00000-of-00001-05c26088.jsonl",
      "a/part-00001-of-00002-11683868.jsonl"
     ]
    },
    {
     "split": "b",
     "path": [
      "b/part-00000-of-00001-3758a8de.jsonl",
      "b/part-00001-of-00002-c6a4dead.jsonl"
     ]
    }
   ]
  }
 ],
 "recordmill_parts": [
  "a",
  "b"
 ]
}

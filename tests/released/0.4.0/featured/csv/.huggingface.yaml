# Written by recordmill, which replaces this file while it starts with this line.
{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "part-00000-of-00002-b1f38b73.csv",
      "part-00001-of-00002-097e74ef.csv"
     ]
    }
   ],
   "keep_default_na": false,
   "na_values": [
    ""
   ],
   "skip_blank_lines": false,
   "sep": ","
  }
 ]
}

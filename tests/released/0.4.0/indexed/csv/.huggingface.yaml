# Written by recordmill, which replaces this file while it starts with this line.
{
 "configs": [
  {
   "config_name": "default",
   "data_files": [
    {
     "split": "train",
     "path": [
      "part-00000-of-00002-eb1e16af.csv",
      "part-00001-of-00002-a9969dcc.csv"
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

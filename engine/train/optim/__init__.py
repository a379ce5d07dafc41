"""AdamW and LAMB on fp32 masters, by torch or by NVIDIA's apex."""

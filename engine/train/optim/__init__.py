"""AdamW and LAMB on fp32 masters, by the backend's `update` or by NVIDIA's apex."""

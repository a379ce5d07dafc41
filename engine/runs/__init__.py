"""What a run stores: its folder, record, checkpoints and metrics."""

"""Looking into the folder of a run, a grid or a study, and tidying it. Nothing here imports torch, which is slow."""

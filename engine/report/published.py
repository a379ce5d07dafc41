"""GLUE test scores from Tables 1 and 2 of Nityasya et al. (2023), arXiv 2306.02870."""

TASKS = ("cola", "mnli", "mrpc", "qnli", "qqp", "rte", "sst2", "stsb")

Rows = dict[str, tuple[float, ...]]  # the tasks' scores, and their average as it is printed

ORIGINAL: Rows = {
    "BERT": (52.1, 84.6, 88.9, 90.5, 71.2, 66.4, 93.5, 85.8, 79.1),
    "BERT-Large": (60.5, 86.7, 89.3, 92.7, 72.1, 70.1, 94.9, 86.5, 81.6),
    "GPT-1": (45.4, 82.1, 82.3, 87.4, 70.3, 56.0, 91.3, 80.0, 74.4),
    "BiLSTM + ELMo + attention": (36.0, 76.4, 84.9, 79.8, 64.8, 56.8, 90.4, 73.3, 70.3),
}
RERUNS: dict[int, Rows] = {  # by pre-training steps
    1_000_000: {
        "BERT": (50.8, 84.5, 89.0, 90.5, 71.0, 61.0, 93.1, 84.4, 78.0),
        "L2R": (41.6, 87.4, 84.7, 86.6, 68.8, 62.9, 91.8, 79.3, 75.4),
        "R2L": (42.5, 82.0, 85.5, 88.3, 69.1, 57.6, 92.8, 79.1, 74.6),
        "ELMo variant": (46.8, 83.6, 85.8, 89.9, 70.8, 61.9, 93.1, 82.1, 76.8),
        "L2R + R2L": (45.1, 83.7, 85.8, 88.9, 70.8, 62.4, 92.9, 81.0, 76.3),
        "L2R + L2R": (42.4, 83.5, 85.1, 87.8, 70.0, 63.1, 93.1, 79.9, 75.6),
    },
    200_000: {
        "BERT": (43.8, 80.9, 86.4, 87.9, 69.3, 59.3, 90.0, 80.4, 74.8),
        "L2R": (43.5, 80.3, 84.1, 86.3, 68.4, 63.0, 91.0, 77.8, 74.3),
        "R2L": (36.2, 80.6, 82.4, 88.2, 68.7, 53.7, 93.0, 77.8, 72.6),
        "L2R + R2L": (45.1, 82.6, 84.4, 88.3, 70.8, 62.9, 93.5, 79.9, 75.9),
    },
}
DOUBT = (
    "The paper's MNLI score of 87.4 for L2R at 1,000,000 steps is above BERT-Large and both ensembles that hold that "
    "model, so it may be a misprint."
)

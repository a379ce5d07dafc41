from functools import cache


@cache
def is_offline():
    """Whether the Hugging Face Hub is out of reach, by one request. Downloads would retry for minutes."""
    from huggingface_hub import HfApi

    try:
        HfApi().model_info("google-bert/bert-base-uncased", timeout=10)
    except Exception:  # the client's errors share no base class across its releases
        return True
    return False

"""The text and the tasks of the demo."""

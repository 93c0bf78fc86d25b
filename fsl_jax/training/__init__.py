"""The one loop and the one step. Nothing here knows a concrete task, model or dataset."""

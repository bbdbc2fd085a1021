"""The task in participants' browsers, and its trials."""

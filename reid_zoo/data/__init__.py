"""Images, labelled records and their layouts."""

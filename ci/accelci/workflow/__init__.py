"""Around a run: the workflow's files and matrix, summaries, reports, and halting for a shell."""

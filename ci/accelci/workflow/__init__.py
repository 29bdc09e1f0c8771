"""CI workflows: their files, matrix, summaries, reports and halts."""

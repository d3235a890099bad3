"""What fitted random effects mean for any rows: their part of each linear predictor, and the distributions it gives."""

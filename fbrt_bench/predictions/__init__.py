"""Files of predictions, in each of the field's formats, matched with certainty to a split."""

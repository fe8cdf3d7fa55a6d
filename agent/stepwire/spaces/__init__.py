"""How agents see Gymnasium spaces: observations as a row of numbers, actions as a numbered list."""

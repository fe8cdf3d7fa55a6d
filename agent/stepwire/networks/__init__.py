"""Where values are stored: the compiled MLP, a table or any torch module, behind one interface."""

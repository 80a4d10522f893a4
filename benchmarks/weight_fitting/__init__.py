"""The stages of fit_weights.py: labeled tables, their signals, the fit and its evaluation."""

"""Keep to one period: what was released together was tested together. No network or clock is read here."""

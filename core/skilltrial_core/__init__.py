"""The pure half of skilltrial: from a bundle of observations to verdicts and pages."""

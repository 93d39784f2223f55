"""What several features measure with: the pick and its window, histograms, errors, samples."""

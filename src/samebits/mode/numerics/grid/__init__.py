"""Edition 1's products and scattered sums: float64 sums of terms so coarse that nothing rounds."""

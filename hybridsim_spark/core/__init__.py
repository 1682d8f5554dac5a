"""What every layer uses: errors, settings, and idioms of NumPy and Arrow."""

"""Score the saved model beside a constant predictor, and draw what it does."""
